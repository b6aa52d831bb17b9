// Draws what figures.py prepared. Colours come from detail.css, by each trace's uid, so that a
// chart follows the theme and the printer without being drawn again.

const [windowStart, windowEnd] = JSON.parse(document.getElementById("window").textContent);
const DASHES = { new: "solid", now: "6px,4px", limit: "2px,3px" };
let chartLibrary;

function loadChartLibrary() {
  chartLibrary ??= unpack("chart-library").then((text) => {
    document.head.append(Object.assign(document.createElement("script"), { text }));
  });
  return chartLibrary;
}

// Plotly shows a time as it is written, so this keeps it in UTC.
const utc = (time) => new Date(time).toISOString().slice(0, 19);

function traces({ suffix, usual, peak, levels, oomKills }, top) {
  const step = (windowEnd - windowStart) / peak.length;
  // Each step has a point at both ends, so that a single step between two gaps is visible.
  const x = peak.flatMap((_, i) => [utc(windowStart + i * step), utc(windowStart + (i + 1) * step)]);
  const area = (uid, values) => [
    {
      uid: `${uid}-area`, x, y: values.flatMap((value) => [value ?? 0, value ?? 0]),
      mode: "none", fill: "tozeroy", hoverinfo: "skip",
    },
    {
      uid, x, y: values.flatMap((value) => [value, value]),
      mode: "lines", line: { width: 1 }, hoverinfo: "skip",
    },
  ];
  const readout = {
    uid: "readout", x: peak.map((_, i) => utc(windowStart + (i + 0.5) * step)), y: peak,
    customdata: usual, mode: "none",
    hovertemplate: `%{x|%b %d %H:%M} UTC: peak %{y:,}${suffix}, usual %{customdata:,}${suffix}<extra></extra>`,
  };
  const lines = Object.entries(levels).map(([uid, amount]) => ({
    uid, x: [utc(windowStart), utc(windowEnd)], y: [amount, amount],
    mode: "lines", line: { width: 2, dash: DASHES[uid] }, hoverinfo: "skip",
  }));
  const oomMarkers = {
    uid: "kill", x: oomKills.map(utc), y: oomKills.map(() => 0.96 * top),
    mode: "markers", marker: { symbol: "x", size: 10 }, cliponaxis: false,
    hovertemplate: "%{x|%b %d %H:%M} UTC: OOM kill<extra></extra>",
  };
  return [...area("peak", peak), ...area("usual", usual), ...lines, readout, oomMarkers];
}

async function drawChart(element) {
  const plot = JSON.parse(element.dataset.plot);
  const top = 1.12 * Math.max(1, ...plot.peak, ...Object.values(plot.levels));
  const layout = {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 52, r: 8, t: 6, b: 24 },
    font: { family: getComputedStyle(element).fontFamily, size: 11 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
    hoverdistance: -1,
    xaxis: {
      type: "date", range: [utc(windowStart), utc(windowEnd)], fixedrange: true, showgrid: false,
      nticks: Math.floor(element.clientWidth / 70), ticklabelstandoff: 4,
      tickformatstops: [
        { dtickrange: [null, 86399999], value: "%b %d %H:%M" },
        { dtickrange: [86400000, null], value: "%b %d" },
      ],
    },
    yaxis: {
      range: [0, top], fixedrange: true, zeroline: false, nticks: 6, automargin: true,
      tickformat: ",~f", ticksuffix: plot.suffix, ticklabelstandoff: 4,
    },
  };
  await loadChartLibrary();
  await Plotly.react(element, traces(plot, top), layout, { displayModeBar: false });
  // A viewBox lets print.css scale the chart to the paper.
  element.querySelector("svg").setAttribute("viewBox", `0 0 ${layout.width} ${layout.height}`);
}

// Draws a chart when it first appears and when it is resized. A hidden or removed one has no width.
const chartSizes = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.clientWidth) drawChart(target);
});

function showCharts(parent) {
  for (const element of parent.querySelectorAll(".chart")) chartSizes.observe(element);
}

function dropCharts(parent) {
  for (const element of parent.querySelectorAll(".chart")) {
    chartSizes.unobserve(element);
    window.Plotly?.purge?.(element);
  }
}
