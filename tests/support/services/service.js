// The Node.js service of runtimes.py. Its metrics have the names of prom-client.
const http = require("node:http");
const { PerformanceObserver, constants } = require("node:perf_hooks");
const v8 = require("node:v8");

// Arrays of numbers are on the heap, as Buffers are not. With its headers, each takes 1 KiB.
const records = Array.from({ length: process.env.LIVE_MIB * 1024 }, () => Array(122).fill(0.5));
const anyIndex = () => Math.floor(Math.random() * records.length);

const kinds = {
  [constants.NODE_PERFORMANCE_GC_MAJOR]: "major",
  [constants.NODE_PERFORMANCE_GC_MINOR]: "minor",
  [constants.NODE_PERFORMANCE_GC_INCREMENTAL]: "incremental",
  [constants.NODE_PERFORMANCE_GC_WEAKCB]: "weakcb",
};
const collections = {};
new PerformanceObserver((list) => {
  for (const entry of list.getEntries()) {
    const total = (collections[kinds[entry.detail.kind]] ??= { count: 0, sum: 0 });
    total.count += 1;
    total.sum += entry.duration / 1000;
  }
}).observe({ entryTypes: ["gc"] });

function work(orders) {
  let checksum = 0;
  for (let order = 0; order < orders; order++) {
    const copies = Array.from({ length: 16 }, () => records[anyIndex()].slice());
    for (const copy of copies) checksum += copy.reduce((sum, each) => sum + each);
    if (order % 10 === 0) records[anyIndex()] = copies[0];
  }
  return checksum;
}

function metrics() {
  const memory = process.memoryUsage();
  const lines = [
    `nodejs_version_info{version="${process.version}"} 1`,
    `nodejs_heap_size_used_bytes ${memory.heapUsed}`,
    `nodejs_heap_size_total_bytes ${memory.heapTotal}`,
    `nodejs_external_memory_bytes ${memory.external}`,
    `process_resident_memory_bytes ${memory.rss}`,
  ];
  for (const space of v8.getHeapSpaceStatistics()) {
    const label = `{space="${space.space_name.replace(/_space$/, "")}"}`;
    lines.push(`nodejs_heap_space_size_used_bytes${label} ${space.space_used_size}`);
    lines.push(`nodejs_heap_space_size_total_bytes${label} ${space.space_size}`);
  }
  for (const [kind, total] of Object.entries(collections)) {
    lines.push(`nodejs_gc_duration_seconds_count{kind="${kind}"} ${total.count}`);
    lines.push(`nodejs_gc_duration_seconds_sum{kind="${kind}"} ${total.sum}`);
  }
  return lines.join("\n") + "\n";
}

http
  .createServer((request, response) => {
    const [path, orders] = request.url.split("?orders=");
    response.setHeader("Content-Type", "text/plain; version=0.0.4");
    if (path === "/work") response.end(String(work(Number(orders))));
    else if (path === "/exit") response.end(() => process.exit(0));
    else response.end(metrics());
  })
  .listen(8080);
