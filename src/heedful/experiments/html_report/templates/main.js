function decompress(elementId) {
  const binary = atob(document.getElementById(elementId).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

document.querySelectorAll("table.sortable").forEach(enableSorting);
const { series, attention } = JSON.parse(await decompress("compressed-data"));
if (series) showSeries(series);
if (attention) showAttention(attention);
await Promise.all([...document.images].map((image) => image.decode()));
console.info(`Charts drawn after ${Math.round(performance.now())} ms`); // read by benchmarks/report.py
