"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const T = data.tokens.length;
const view = { here: T - 1, clicked: null, showsConnections: false, order: [] };

// ---- Numbers

const bytes = (text) => Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
const connections = data.connectivity && bytes(data.connectivity);

function fromFloat16(bits) {
  const exponent = (bits >> 10) & 31, fraction = (bits & 1023) / 1024;
  return (bits >> 15 ? -1 : 1) * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

/** One unit's value at every step. A quantity is decoded when it is first needed. */
function series(quantity, row) {
  if (!quantity.decoded) {
    const halves = new Uint16Array(bytes(quantity.values).buffer);
    quantity.decoded = quantity.wide
      ? new Float32Array(Uint32Array.from(halves, (bits) => bits << 16).buffer)
      : Float32Array.from(halves, fromFloat16);
  }
  return quantity.decoded.subarray(row * T, (row + 1) * T);
}

function format(x) {
  if (!Number.isFinite(x) || x === 0) return String(x);
  return Math.abs(x) >= 0.01 && Math.abs(x) < 1000 ? x.toPrecision(3) : x.toExponential(1);
}

const mean = (values) => values.reduce((sum, x) => sum + x, 0) / (values.length || 1);
const spread = (values, centre = mean(values)) => Math.sqrt(mean(values.map((x) => (x - centre) ** 2)));
const SCORES = {
  number: () => 0,
  spread: (values) => spread(values),
  size: (values) => mean(values.map(Math.abs)),
  slowness: (values) => spread(values) / (1e-3 + mean(values.subarray(1).map((x, t) => Math.abs(x - values[t])))),
  token(values) {
    const at = (t) => data.tokens[t] === data.tokens[view.clicked ?? view.here];
    return Math.abs(mean(values.filter((_, t) => at(t))) - mean(values.filter((_, t) => !at(t)))) / spread(values);
  },
};

// ---- Colours: blue through white to orange, which readers with any common colour blindness can tell apart

function colour(x) {
  if (Number.isNaN(x)) return [200, 120, 200];
  const end = x < 0 ? [66, 146, 214] : [240, 130, 30], amount = Math.min(1, Math.abs(x));
  return end.map((channel) => Math.round(255 + (channel - 255) * amount));
}

/** How a unit's values map to -1..1. A gradient's size is shown on a log scale, since it spans many powers of ten. */
function scaleOf(quantity, values) {
  const top = values.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0) || 1;
  if (quantity.gradient) {
    const least = values.reduce((low, x) => (x ? Math.min(low, Math.abs(x) || low) : low), top / 10);
    const place = (x) => (x === 0 ? 0 : Math.log(Math.abs(x) / least) / Math.log(top / least));
    return { low: least, high: top, from: 0, place, note: "size, on a log scale" };
  }
  if (quantity.activation === "sigmoid") return { low: 0, high: 1, from: 0, place: (x) => x };
  const bound = quantity.activation === "tanh" ? 1 : top;
  return { low: -bound, high: bound, from: -1, place: (x) => x / bound };
}

// ---- Drawing

const layer = () => data.layers[$("layer").value];
const quantity = () => layer().quantities[$("quantity").value];
const label = (q) => (q.gradient ? "d" : "") + q.name;
const escaped = (c) => JSON.stringify(c).slice(1, -1);
const visible = (token) => token.replace(/[\0-\x08\x0b-\x1f]/g, escaped).replace(/\n/g, "↵\n").replace(/\t/g, "→\t");

const spans = data.tokens.map((token, t) => {
  const span = document.createElement("span");
  span.textContent = visible(token) || "∅";
  span.onmouseenter = () => showStep(t);
  span.onclick = () => click(t);
  return span;
});

function drawText() {
  const q = quantity(), row = Number($("unit").value);
  let values = series(q, row), scale = scaleOf(q, values);
  let caption = `${label(q)} of unit ${q.units[row]}${scale.note ? `: ${scale.note}` : ""}. Hover over a step to see the cell`;
  caption += connections ? ", or click it to see what the prediction made there depends on." : ".";
  if (view.showsConnections) {
    values = Float32Array.from(connections.subarray(view.clicked * T, (view.clicked + 1) * T), (x) => (x / 255) ** 2);
    scale = { low: 0, high: 1, from: 0, place: Math.sqrt };
    const next = view.clicked + 1 < T ? ` of ${JSON.stringify(data.tokens[view.clicked + 1])}` : "";
    caption = `How much each input moves the prediction${next} at step ${data.steps[view.clicked]}, relative to the most.`;
  }
  spans.forEach((span, t) => {
    span.style.background = `rgb(${colour(scale.place(values[t]))})`;
    span.classList.toggle("clicked", t === view.clicked);
  });
  $("caption").textContent = caption;
  $("low").textContent = format(scale.low);
  $("high").textContent = format(scale.high);
  const stops = [scale.from, (scale.from + 1) / 2, 1].map((x) => `rgb(${colour(x)})`);
  $("ramp").style.background = `linear-gradient(to right, ${stops})`;
  $("back").hidden = !view.showsConnections;
  $("marker").style.top = `${(100 * view.order.indexOf(row)) / view.order.length}%`;
  $("marker").style.height = `${100 / view.order.length}%`;
  showStep(view.here);
}

function drawMap() {
  const q = quantity(), image = new ImageData(T, view.order.length);
  view.order.forEach((row, y) => {
    const values = series(q, row), { place } = scaleOf(q, values);
    values.forEach((x, t) => image.data.set([...colour(place(x)), 255], 4 * (y * T + t)));
  });
  Object.assign($("map"), { width: T, height: view.order.length }).getContext("2d").putImageData(image, 0, 0);
}

function svg(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** The LSTM and the GRU have drawings of their own. Any other cell is a box, with its gates inside. */
function chooseDiagram() {
  const plain = layer().quantities.filter((q) => !q.gradient);
  const id = { hcifgo: "lstm", hrzn: "gru" }[plain.map((q) => q.name).join("")] ?? "other";
  for (const diagram of document.querySelectorAll(".diagram")) diagram.classList.toggle("shown", diagram.id === id);
  const other = $("other"), states = plain.filter((q) => q.kind === "state"), gates = plain.filter((q) => q.kind === "gate");
  const spaced = (i, count) => 35 + (200 * (i + 0.5)) / count;
  other.replaceChildren();
  svg(other, "path", { class: "wire", d: `M220 285V245${states.map((_, i) => `M5 ${spaced(i, states.length)}H435`).join("")}` });
  svg(other, "rect", { x: 120, y: 25, width: 200, height: 220, rx: 10, fill: "white", stroke: "#0072b2" });
  svg(other, "text", { x: 208, y: 283 }, "x");
  states.forEach((q, i) => {
    const y = spaced(i, states.length) - 24;
    svg(other, "text", { "data-show": `${q.name}-`, x: 60, y });
    svg(other, "text", { "data-show": q.name, x: 380, y });
  });
  gates.forEach((q, i) => svg(other, "text", { "data-show": q.name, x: 220, y: spaced(i, gates.length) - 4 }));
}

function showStep(t) {
  spans[view.here].classList.remove("here");
  spans[(view.here = t)].classList.add("here");
  const unit = quantity().units[$("unit").value];
  $("where").textContent = `Unit ${unit} at step ${data.steps[t]}, reading ${JSON.stringify(data.tokens[t])}`;
  for (const text of document.querySelectorAll(".shown [data-show]")) {
    const before = text.dataset.show.endsWith("-"), name = text.dataset.show.slice(0, before ? -1 : undefined);
    const at = before ? t + (layer().reverse ? 1 : -1) : t;
    text.replaceChildren();
    for (const q of layer().quantities.filter((q) => q.name === name)) {
      const value = q.units.includes(unit) ? series(q, q.units.indexOf(unit))[at] : undefined;
      const attributes = { x: text.getAttribute("x"), dy: q.gradient ? 15 : 0, class: q.gradient ? "gradient" : "" };
      svg(text, "tspan", attributes, `${label(q)}${before ? "₋₁" : ""} ${value === undefined ? "–" : format(value)}`);
    }
  }
}

// ---- Controls

function fill(select, choices) {
  const before = select.value;
  select.replaceChildren(...choices.map(([value, text]) => new Option(text, value)));
  if (choices.some(([value]) => String(value) === before)) select.value = before;
}

function sortUnits(takeFirst) {
  const q = quantity(), scores = q.units.map((_, row) => SCORES[$("sort").value](series(q, row)) || 0);
  view.order = q.units.map((_, row) => row).sort((a, b) => scores[b] - scores[a]);
  fill($("unit"), view.order.map((row) => [row, q.units[row]]));
  if (takeFirst) $("unit").selectedIndex = 0;
  drawMap();
  showUnit();
}

function showUnit() {
  view.showsConnections = false;
  drawText();
}

function click(t) {
  view.showsConnections = Boolean(connections) && !(view.showsConnections && view.clicked === t);
  view.clicked = t;
  $("sort").value === "token" ? sortUnits(true) : drawText();
}

function showLayer() {
  fill($("quantity"), layer().quantities.map((q, i) => [i, `${label(q)} (${q.gradient ? "gradient" : q.kind})`]));
  chooseDiagram();
  sortUnits(false);
}

$("layer").onchange = showLayer;
$("quantity").onchange = () => sortUnits(false);
$("sort").onchange = () => sortUnits(true);
$("unit").onchange = $("back").onclick = showUnit;
$("map").onclick = (event) => {
  $("unit").selectedIndex = Math.min(view.order.length - 1, Math.floor((event.offsetY / $("map").clientHeight) * view.order.length));
  showUnit();
};
$("text").onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move) showStep(Math.max(0, Math.min(T - 1, view.here + move)));
  if (event.key === "Enter") click(view.here);
};

$("text").append(...spans);
$("text").classList.toggle("spaced", data.spaced);
fill($("layer"), data.layers.map((entry, i) => [i, entry.name]));
showLayer();
