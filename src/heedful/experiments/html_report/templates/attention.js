// Shows one head's attention weights. `attention[kind].weights` is [layer][head][query][key].
function showAttention(attention) {
  const [kindSelect, layerSelect, headSelect] = document.querySelectorAll("#attention-controls select");

  function fillNumbers(select, count) {
    const index = select.selectedIndex < 0 ? count - 1 : Math.min(select.selectedIndex, count - 1);
    select.replaceChildren(...Array.from({ length: count }, (_, i) => new Option(i + 1)));
    select.selectedIndex = index;
  }

  function draw() {
    const { weights, queries, keys } = attention[kindSelect.value];
    fillNumbers(layerSelect, weights.length);
    fillNumbers(headSelect, weights[0].length);
    const matrix = weights[layerSelect.selectedIndex][headSelect.selectedIndex];
    const maxWeight = Math.max(...matrix.flat());
    const rows = queries.map((query, queryIndex) => {
      const row = createRow("th", [query]);
      for (const [keyIndex, weight] of matrix[queryIndex].entries()) {
        const cell = row.insertCell();
        cell.title = `${query} → ${keys[keyIndex]}: ${weight}`;
        cell.style.background = `rgb(20 80 160 / ${weight / maxWeight})`;
      }
      return row;
    });
    fillTable(document.getElementById("attention-table"), ["", ...keys], rows);
  }

  kindSelect.append(...Object.keys(attention).map((kind) => new Option(kind, kind, false, kind === "cross")));
  document.getElementById("attention-controls").addEventListener("change", draw);
  draw();
}
