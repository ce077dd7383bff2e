// The series browser: a searchable list, and the selected series' chart and table.
// `_encode_part` in forecasting.py describes the data.
function showSeries(series) {
  const MAX_LISTED = 100;
  const [search, order, list] = ["search", "order", "list"].map((x) => document.getElementById(`series-${x}`));
  const setText = (name, text) => (document.getElementById(`series-${name}`).textContent = text);
  const normalize = (text) => text.normalize("NFKC").toLowerCase();
  const searchableNames = series.names.map(normalize);
  let selectedIndex = 0;

  for (const part of Object.values(series.parts)) {
    let timeIndex = 0;
    part.timeIndices = part.timeSteps.map((step) => (timeIndex += step));
  }

  function decodePart(name, index) {
    const part = series.parts[name];
    const range = part.offsets.slice(index, index + 2);
    const scale = 10 ** series.decimals[index];
    const decoded = { time: part.timeIndices.slice(...range) };
    for (const [column, values] of Object.entries(part.columns)) {
      decoded[column] = values.slice(...range).map((value) => (value === null ? null : value / scale));
    }
    return decoded;
  }

  function selectSeries(index) {
    selectedIndex = index;
    const parts = Object.fromEntries(Object.keys(series.parts).map((name) => [name, decodePart(name, index)]));
    const { time, ...columns } = parts.forecast;
    const format = (value) => value?.toLocaleString("en", { maximumFractionDigits: series.decimals[index] }) ?? "";
    const totalLabel = time.length > 1 ? `Forecast total over ${time.length} steps` : "Forecast";
    const error = series.errors[index];
    setText("name", series.names[index]);
    setText("summary", `${totalLabel}: ${format(series.totals[index])}.` +
      (error === null ? "" : ` Mean absolute error in the backtest: ${format(error)}.`));

    const rows = time.map((timeIndex, i) =>
      createRow("td", [series.times[timeIndex], ...Object.values(columns).map((values) => format(values[i]))]),
    );
    fillTable(document.getElementById("series-table"), Object.keys(parts.forecast), rows);
    for (const button of list.children) button.setAttribute("aria-current", Number(button.value) === index);
    drawSeriesChart(parts, series.times, format);
  }

  // Lists the series whose names contain every word of the query, an exact match first.
  function updateList() {
    const query = normalize(search.value).trim();
    const words = query.split(/\s+/);
    const matches = [...series.names.keys()].filter((i) => words.every((x) => searchableNames[i].includes(x)));
    const sortValues = series[order.value] ?? [];
    const isExact = (index) => searchableNames[index] === query;
    matches.sort((a, b) => isExact(b) - isExact(a) || (sortValues[b] ?? 0) - (sortValues[a] ?? 0));
    const createButton = (index) => Object.assign(createElement("button", series.names[index]), { value: index });
    list.replaceChildren(...matches.slice(0, MAX_LISTED).map(createButton));
    list.scrollTop = 0;
    const prefix = matches.length > MAX_LISTED ? `The first ${MAX_LISTED} of ` : "";
    setText("match-count", `${prefix}${matches.length.toLocaleString("en")} series`);
    selectSeries(matches[0] ?? selectedIndex);
  }

  search.addEventListener("input", updateList);
  order.addEventListener("change", updateList);
  list.addEventListener("click", ({ target }) => target.value && selectSeries(Number(target.value)));
  addEventListener("resize", () => selectSeries(selectedIndex));
  updateList();
}
