// DOM and formatting functions. Text from the worker always becomes a text node, never markup.

// createElement builds an element from "tag.class.class". It omits children that are false, null or "".
function createElement(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...flattenChildren(children));
  return node;
}

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
const createBadge = (text, color = "accent") => createElement(`span.badge.${color}`, text);
const createFigure = (value, unit) => createElement("div.figure", value, createElement("span", unit));
const createHeading = (title, note) => createElement("h2", title, createElement("small", note));
const createEmptyCell = () => createElement("span.quiet", "–");

function createMeter(ratio, color = "accent") {
  const bar = createElement("span");
  bar.style.width = `${100 * Math.min(ratio, 1)}%`;
  return createElement(`span.meter.${color}`, bar);
}

// createTable returns false if rows is empty. A title that starts with > marks a right-aligned column.
function createTable(titles, rows) {
  const getAlignClass = (i) => (titles[i].startsWith(">") ? ".right" : "");
  return rows.length > 0 && createElement("table",
    createElement("thead", createElement("tr", titles.map((title, i) => createElement(`th${getAlignClass(i)}`, title.replace(/^>/, ""))))),
    createElement("tbody", rows.map((row) => createElement("tr", row.map((cell, i) => createElement(`td${getAlignClass(i)}`, cell))))));
}

// updateElement replaces the children of the element id only if they changed, to preserve text selection.
function updateElement(id, ...children) {
  const old = document.getElementById(id);
  const next = old.cloneNode();
  next.append(...flattenChildren(children));
  if (!next.isEqualNode(old)) old.replaceChildren(...next.childNodes);
}

const sumBy = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
const formatNumber = (n) => n.toLocaleString("en", n < 1e6 ? { maximumFractionDigits: n < 10 ? 1 : 0 } : { notation: "compact", maximumSignificantDigits: 3 });
const formatCount = (n, noun) => `${formatNumber(n)} ${noun}${n === 1 ? "" : "s"}`;
const formatPercent = (ratio) => `${(Math.floor(ratio * 1000) / 10).toFixed(1)}%`;

function formatDuration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

function formatBytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

const secondsBetween = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;
