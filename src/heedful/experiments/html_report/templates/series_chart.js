// Draws one series in the browser, since an image of each of thousands would not fit in the file.

// Returns round numbers that span `low` to `high`.
function chooseTicks(low, high) {
  const minStep = (high - low || Math.abs(high) || 1) / 6;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const first = Math.floor(low / step);
  const count = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(14)));
}

// `parts` has `actual`, `forecast` and perhaps `backtest`. Each has columns of equal length, of
// which `time` indexes `timeLabels`. `format` converts a value to text.
function drawSeriesChart(parts, timeLabels, format) {
  const svg = document.getElementById("series-chart");
  const { width, height } = svg.getBoundingClientRect();
  const times = [...new Set(Object.values(parts).flatMap((part) => part.time))].sort((a, b) => a - b);
  const positions = new Map(times.map((time, position) => [time, position]));
  const values = Object.values(parts)
    .flatMap(({ time, ...columns }) => Object.values(columns).flat())
    .filter((value) => value !== null);
  const ticks = chooseTicks(values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b)));
  const notation = ticks.some((tick) => Math.abs(tick) >= 1e7) ? "compact" : "standard";
  const tickLabels = ticks.map((tick) => tick.toLocaleString("en", { notation, maximumSignificantDigits: 14 }));

  const CHARACTER_WIDTH = 7.5;
  const left = 10 + CHARACTER_WIDTH * Math.max(...tickLabels.map((label) => label.length));
  const [right, top, bottom] = [width - 6, 10, height - 24];
  const stepWidth = (right - left) / Math.max(times.length - 1, 1);
  const toX = (time) => left + stepWidth * positions.get(time);
  const toY = (value) => bottom + ((top - bottom) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
  const toPoints = (time, column) => column.map((value, i) => (value === null ? null : `${toX(time[i])},${toY(value)}`));

  function addShape(tag, attributes, text = "") {
    const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.textContent = text;
    return shape;
  }

  svg.replaceChildren();
  for (const [i, tick] of ticks.entries()) {
    addShape("path", { class: "grid-line", d: `M${left},${toY(tick)}H${right}` });
    addShape("text", { x: left - 6, y: toY(tick) + 4, "text-anchor": "end" }, tickLabels[i]);
  }
  const labelWidth = CHARACTER_WIDTH * String(timeLabels[times.at(-1)]).length + 16;
  for (let i = 0; i * stepWidth + labelWidth < right - left + 16; i += Math.ceil(labelWidth / stepWidth)) {
    addShape("path", { class: "grid-line", d: `M${toX(times[i])},${top}V${bottom + 6}` });
    addShape("text", { x: toX(times[i]), y: height - 4 }, timeLabels[times[i]]);
  }
  for (const [name, part] of Object.entries(parts)) {
    for (const level of [95, 80].filter((level) => part[`lower_${level}`])) {
      const [lower, upper] = ["lower", "upper"].map((side) => toPoints(part.time, part[`${side}_${level}`]));
      addShape("polygon", { class: `band ${name}`, points: [...lower, ...upper.reverse()].join(" ") });
    }
    // A missing value breaks the line. A value without neighbors is drawn as a point.
    const points = toPoints(part.time, part.actual ?? part.forecast);
    const line = points.map((point, i) => point && (points[i - 1] ? "L" : "M") + point);
    const isolated = points.filter((point, i) => point && !points[i - 1] && !points[i + 1]);
    addShape("path", { class: `line ${name}`, d: line.join("") });
    addShape("path", { class: `points ${name}`, d: isolated.map((point) => `M${point}h0`).join("") });
  }

  const cursor = addShape("path", { class: "cursor" });
  function showValuesAt(time) {
    cursor.setAttribute("d", time === undefined ? "" : `M${toX(time)},${top}V${bottom}`);
    document.getElementById("series-time").textContent = timeLabels[time] ?? "";
    for (const [name, part] of Object.entries(parts)) {
      const value = (part.actual ?? part.forecast)[part.time.indexOf(time)];
      document.querySelector(`#series-legend .${name} output`).textContent = format(value);
    }
  }
  svg.onpointermove = svg.onpointerdown = ({ clientX }) =>
    showValuesAt(times[Math.round((clientX - svg.getBoundingClientRect().left - left) / stepWidth)]);
  showValuesAt(undefined);
}
