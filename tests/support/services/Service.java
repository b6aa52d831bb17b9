import com.sun.management.OperatingSystemMXBean;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryUsage;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Random;

/** The JVM service of runtimes.py. Its metrics have the names of Prometheus's client_java 1.x. */
public class Service {
    static final byte[][] records = new byte[Integer.parseInt(System.getenv("LIVE_MIB")) * 1024][];
    static final Random random = new Random(1);

    public static void main(String[] arguments) throws IOException {
        // With its header, each array takes 1 KiB.
        Arrays.setAll(records, index -> new byte[1008]);
        if (Arrays.asList(arguments).contains("collect")) {
            System.gc();
        }
        var server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/metrics", call -> reply(call, metrics()));
        server.createContext("/work", call -> {
            int orders = Integer.parseInt(call.getRequestURI().getQuery().split("=")[1]);
            reply(call, Long.toString(work(orders)));
        });
        server.createContext("/exit", call -> {
            reply(call, "");
            Runtime.getRuntime().halt(0);
        });
        server.start();
    }

    static long work(int orders) {
        long checksum = 0;
        for (int order = 0; order < orders; order++) {
            var copies = new ArrayList<byte[]>();
            for (int item = 0; item < 16; item++) {
                copies.add(records[random.nextInt(records.length)].clone());
            }
            for (byte[] copy : copies) {
                checksum += Arrays.hashCode(copy);
            }
            if (order % 10 == 0) {
                records[random.nextInt(records.length)] = copies.get(0);
            }
        }
        return checksum;
    }

    static String metrics() {
        var text = new StringBuilder();
        var memory = ManagementFactory.getMemoryMXBean();
        usage(text, "jvm_memory", "area=\"heap\"", memory.getHeapMemoryUsage());
        usage(text, "jvm_memory", "area=\"nonheap\"", memory.getNonHeapMemoryUsage());
        for (var pool : ManagementFactory.getMemoryPoolMXBeans()) {
            var label = "pool=\"" + pool.getName() + "\"";
            usage(text, "jvm_memory_pool", label, pool.getUsage());
            if (pool.getCollectionUsage() != null) {
                usage(text, "jvm_memory_pool_collection", label, pool.getCollectionUsage());
            }
        }
        for (var collector : ManagementFactory.getGarbageCollectorMXBeans()) {
            var label = "gc=\"" + collector.getName() + "\"";
            line(text, "jvm_gc_collection_seconds_count", label, collector.getCollectionCount());
            line(text, "jvm_gc_collection_seconds_sum", label, collector.getCollectionTime() / 1e3);
        }
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        line(text, "process_cpu_seconds_total", "", system.getProcessCpuTime() / 1e9);
        return text.toString();
    }

    static void usage(StringBuilder text, String prefix, String label, MemoryUsage usage) {
        line(text, prefix + "_used_bytes", label, usage.getUsed());
        line(text, prefix + "_committed_bytes", label, usage.getCommitted());
        line(text, prefix + "_max_bytes", label, usage.getMax());
        line(text, prefix + "_init_bytes", label, usage.getInit());
    }

    static void line(StringBuilder text, String name, String label, double value) {
        text.append(label.isEmpty() ? name : name + "{" + label + "}").append(" " + value + "\n");
    }

    static void reply(HttpExchange call, String text) throws IOException {
        try (call) {
            call.getResponseHeaders().add("Content-Type", "text/plain; version=0.0.4");
            call.sendResponseHeaders(200, 0);
            call.getResponseBody().write(text.getBytes());
        }
    }
}
