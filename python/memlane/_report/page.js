// Draws the charts. Plotly reads its labels as HTML, so it is given no text from the trace: names
// reach the page through textContent alone.
"use strict";

const devices = JSON.parse(document.getElementById("charts").textContent);
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const CONFIG = { responsive: true, displayModeBar: false, showTips: false };

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const powerOf = (bytes) => Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));

function formatBytes(bytes) {
  const power = powerOf(bytes);
  return `${Number((bytes / 1024 ** power).toFixed(2))} ${UNITS[power]}`;
}

function layoutFor(device, power) {
  const axis = { gridcolor: colour("rule"), zeroline: false };
  const marks = device.marks.map(({ event, label, failed }, place) => {
    const ink = colour(failed ? "bad" : "faint");
    const late = event > device.events / 2;
    return {
      shape: {
        type: "line", x0: event, x1: event, yref: "paper", y0: 0, y1: 1,
        line: { color: ink, width: 1.5, dash: "dash" },
      },
      annotation: {
        x: event, yref: "paper", y: 1, yanchor: "bottom", yshift: 13 * place, showarrow: false,
        xanchor: late ? "right" : "left", text: label, font: { color: ink },
      },
    };
  });
  return {
    margin: { l: 66, r: 8, t: 34, b: 42 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: colour("faint"), family: "system-ui, sans-serif", size: 12 },
    showlegend: false,
    shapes: marks.map((mark) => mark.shape),
    annotations: marks.map((mark) => mark.annotation),
    xaxis: {
      ...axis, showgrid: false, range: [0, device.events * 1.005],
      title: { text: "Time, in events", standoff: 6 },
    },
    yaxis: { ...axis, rangemode: "tozero", ticklabelstandoff: 4, ticksuffix: ` ${UNITS[power]}` },
  };
}

function describeColumn(device, column) {
  const parts = [`Event ${device.event[column].toLocaleString("en")}`];
  if (device.seconds) parts[0] += `, at ${device.seconds[column].toFixed(3)} s`;
  const held = device.layers.map((layer) => layer.bytes[column]);
  parts.push(`live ${formatBytes(held.reduce((sum, bytes) => sum + bytes, 0))}`);
  for (const line of device.lines) parts.push(`${line.label} ${formatBytes(line.bytes[column])}`);
  device.layers.forEach((layer, place) => {
    if (held[place] > 0 && device.layers.length > 1) {
      parts.push(`${layer.label} ${formatBytes(held[place])}`);
    }
  });
  return parts.join(" · ");
}

function showOnHover(element, describe) {
  element.removeAllListeners("plotly_hover");
  element.on("plotly_hover", ({ points }) => {
    element.parentNode.querySelector(".readout").textContent = describe(points[0]);
  });
}

async function drawTimeline(element, device) {
  const power = powerOf(device.highest / 2);
  const series = ({ bytes }) => ({
    x: device.event, y: bytes.map((each) => each / 1024 ** power), mode: "lines", hoverinfo: "none",
  });
  const layers = device.layers.map((layer) => ({
    ...series(layer), stackgroup: "live", fillcolor: colour(`holder-${layer.colour}`),
    // The outline keeps a peak in sight that is narrower than a pixel.
    line: { width: 0.8, color: colour(`holder-${layer.colour}`), shape: "hv" },
  }));
  const lines = device.lines.map((line) => ({
    ...series(line),
    line: {
      color: colour(line.replayed ? "good" : "ink"), dash: line.replayed ? "dot" : "solid",
      width: 2, shape: "hv",
    },
  }));
  const layout = { ...layoutFor(device, power), hovermode: "x" };
  Object.assign(layout.xaxis, { showspikes: true, spikemode: "across", spikethickness: 1 });
  await Plotly.react(element, [...layers, ...lines], layout, CONFIG);
  showOnHover(element, (point) => describeColumn(device, point.pointIndex));
}

// A cell is 0 where nothing is live, and else one more than its layer's place.
async function drawMap(element, device) {
  const { rows, row_bytes: rowBytes, addresses } = device.map;
  const cells = Uint8Array.from(atob(device.map.cells), (each) => each.charCodeAt(0));
  const columns = device.event.length;
  const z = Array.from({ length: rows }, (_, row) =>
    Uint8Array.from({ length: columns }, (_, column) => cells[column * rows + row]));
  const colours = ["paper", ...device.layers.map((each) => `holder-${each.colour}`)].map(colour);
  const colorscale = colours.flatMap((each, place) =>
    [[place / colours.length, each], [(place + 1) / colours.length, each]]);
  const power = powerOf(rows * rowBytes / 2);
  const dx = device.events / columns;
  const dy = rowBytes / 1024 ** power;
  const map = {
    type: "heatmap", z, x0: dx / 2, dx, y0: dy / 2, dy, zmin: -0.5, zmax: colours.length - 0.5,
    colorscale, showscale: false, zsmooth: "fast", hoverinfo: "none",
  };
  await Plotly.react(element, [map], layoutFor(device, power), CONFIG);
  showOnHover(element, ({ pointIndex: [row, column] }) => {
    const holder = device.layers[z[row][column] - 1]?.label ?? "free";
    return `Event ${device.event[column].toLocaleString("en")} · near ${addresses[row]}: ${holder}`;
  });
}

let shown = 0;

async function show(place) {
  shown = place;
  const sections = document.querySelectorAll(".device");
  sections.forEach((section, each) => { section.hidden = each !== place; });
  document.querySelectorAll("nav button").forEach((button, each) => {
    button.setAttribute("aria-pressed", each === place);
  });
  const device = devices[place];
  const timeline = sections[place].querySelector(".timeline");
  const map = sections[place].querySelector(".map");
  if (timeline) await drawTimeline(timeline, device);
  if (map) await drawMap(map, device);
  document.body.dataset.drawn = place;
}

document.querySelectorAll("nav button").forEach((button, place) => {
  button.addEventListener("click", () => show(place));
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => show(shown));
show(0);
