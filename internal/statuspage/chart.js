// Draws the charts as SVG. The viewBox is 100 by 100, and is stretched to fit the container.

function createSVGElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// renderChart plots one field of status.history in the element id. The line has a gap where the
// field is null.
function renderChart(id, { history, now }, field, { title, note, unit, format }) {
  const points = (history ?? []).map((point) => ({ age: secondsBetween(point.at, now), value: point[field] }));
  const latest = points.at(-1);
  const windowSeconds = Math.max(points[0]?.age ?? 0, 30);
  const peak = Math.max(0, ...points.map((point) => point.value));

  const segments = [[]];
  for (const { age, value } of points) {
    if (value == null) segments.push([]);
    else segments.at(-1).push([100 - (100 * (age - latest.age)) / (windowSeconds - latest.age), 100 - (92 * value) / (peak || 1)]);
  }
  const visibleSegments = segments.filter((segment) => segment.length > 0);
  const formatPath = (segment) => segment.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L");

  updateElement(id,
    createHeading(title, note),
    latest?.value == null ? createFigure("–") : createFigure(format(latest.value), unit),
    createSVGElement("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img",
      "aria-label": `${title}, the last ${formatDuration(windowSeconds)}` },
      createSVGElement("path", { class: "grid", d: "M0 8H100M0 54H100M0 100H100" }),
      createSVGElement("path", { class: "area", d: visibleSegments.map((segment) => `M${segment[0][0]} 100L${formatPath(segment)}V100Z`).join("") }),
      createSVGElement("path", { class: "trace", d: visibleSegments.map((segment) => `M${formatPath(segment)}`).join("") })),
    createElement("small.axis", createElement("span", `last ${formatDuration(windowSeconds)}`), createElement("span", `peak ${format(peak)}`)));
}
