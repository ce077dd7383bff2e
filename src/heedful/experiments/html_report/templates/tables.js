// Sorts a table when one of its headings is selected. Empty cells always come last.
function enableSorting(table) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compareCells = (a, b) =>
    a.dataset.number && b.dataset.number
      ? a.dataset.number - b.dataset.number
      : collator.compare(a.textContent, b.textContent);

  for (const button of table.querySelectorAll("th button")) {
    button.addEventListener("click", () => {
      const heading = button.parentElement;
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const body = table.tBodies[0];
      const cells = [...body.rows].map((row) => row.cells[heading.cellIndex]);
      cells.sort((a, b) => !a.textContent - !b.textContent || sign * compareCells(a, b));
      body.replaceChildren(...cells.map((cell) => cell.parentElement));
    });
  }
}

function createElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function createRow(cellTag, texts) {
  const row = document.createElement("tr");
  row.append(...texts.map((text) => createElement(cellTag, text)));
  return row;
}

function fillTable(table, headings, rows) {
  table.tHead.replaceChildren(createRow("th", headings));
  table.tBodies[0].replaceChildren(...rows);
}
