// The Go service of runtimes.py. Its metrics have the names of Prometheus's client_golang 1.20.
// It speaks HTTP by hand, because compiling net/http would take longer than the rest of the build.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand"
	"net"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
)

var records [][]byte

func main() {
	mib, _ := strconv.Atoi(os.Getenv("LIVE_MIB"))
	for range mib * 1024 {
		records = append(records, bytes.Repeat([]byte{1}, 1024))
	}
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		panic(err)
	}
	for {
		if connection, err := listener.Accept(); err == nil {
			go serve(connection)
		}
	}
}

func serve(connection net.Conn) {
	defer connection.Close()
	var path, body string
	lines := bufio.NewScanner(connection)
	for lines.Scan() && lines.Text() != "" {
		fmt.Sscanf(lines.Text(), "GET %s", &path)
	}
	if count, found := strings.CutPrefix(path, "/work?orders="); found {
		orders, _ := strconv.Atoi(count)
		body = fmt.Sprint(work(orders))
	} else if path == "/metrics" {
		body = figures()
	} else if path == "/exit" {
		defer os.Exit(0)
	}
	fmt.Fprintf(connection, "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n")
	fmt.Fprintf(connection, "Content-Length: %d\r\n\r\n%s", len(body), body)
}

func work(orders int) (checksum uint32) {
	for order := range orders {
		var copies [][]byte
		for range 16 {
			copies = append(copies, bytes.Clone(records[rand.Intn(len(records))]))
		}
		for _, each := range copies {
			checksum += crc32.ChecksumIEEE(each)
		}
		if order%10 == 0 {
			records[rand.Intn(len(records))] = copies[0]
		}
	}
	return checksum
}

func figures() string {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	settings := []metrics.Sample{{Name: "/gc/gomemlimit:bytes"}, {Name: "/gc/gogc:percent"}}
	metrics.Read(settings)
	text := fmt.Sprintf("go_info{version=%q} 1\n", runtime.Version())
	for name, value := range map[string]any{
		"go_gc_gomemlimit_bytes":          settings[0].Value.Uint64(),
		"go_gc_gogc_percent":              settings[1].Value.Uint64(),
		"go_gc_duration_seconds_count":    memory.NumGC,
		"go_gc_duration_seconds_sum":      float64(memory.PauseTotalNs) / 1e9,
		"go_memstats_alloc_bytes":         memory.Alloc,
		"go_memstats_heap_alloc_bytes":    memory.HeapAlloc,
		"go_memstats_heap_idle_bytes":     memory.HeapIdle,
		"go_memstats_heap_inuse_bytes":    memory.HeapInuse,
		"go_memstats_heap_released_bytes": memory.HeapReleased,
		"go_memstats_heap_sys_bytes":      memory.HeapSys,
		"go_memstats_next_gc_bytes":       memory.NextGC,
		"go_memstats_stack_inuse_bytes":   memory.StackInuse,
		"go_memstats_stack_sys_bytes":     memory.StackSys,
		"go_memstats_sys_bytes":           memory.Sys,
	} {
		text += fmt.Sprintln(name, value)
	}
	return text
}
