const SHOWN = 100;
const { scored, file } = JSON.parse(document.getElementById("exhibits").textContent);

function remark(row) {
  const sure = row.confidence === null ? "" : ` (${Math.round(100 * row.confidence)}%)`;
  return `${row.right ? "right" : "wrong"}: ${row.answer}${sure}${row.note && `, abstains: ${row.note}`}`;
}

const rows = scored.map((row) => Object.assign([file, String(row.row), row.text, row.label, remark(row)], { image: row.image }));
for (const finding of document.querySelectorAll("article")) {
  const kind = finding.querySelector("h3").lastChild.textContent.trim();
  if (kind === "mistake") continue; // those are among the scored rows
  for (const line of finding.querySelectorAll("details tr:not(:first-child)")) {
    const [row, text, label, note] = [...line.cells].map((cell) => cell.textContent);
    const image = line.cells[1].querySelector("img")?.src;
    rows.push(Object.assign([finding.dataset.file, row, text, label, `${kind}${note && `: ${note}`}`], { image }));
  }
}
const searchable = rows.map((row) => row.join("\n").toLowerCase());

function show() {
  const wanted = document.getElementById("search").value.toLowerCase();
  const found = rows.filter((_, n) => searchable[n].includes(wanted));
  const body = document.getElementById("found");
  body.replaceChildren();
  for (const row of found.slice(0, SHOWN)) {
    const line = body.insertRow();
    for (const text of row) Object.assign(line.insertCell(), { textContent: text, dir: "auto" });
    if (row.image) line.cells[2].prepend(Object.assign(new Image(), { src: row.image, className: "thumbnail", alt: "" }));
  }
  const rest = found.length > SHOWN ? `; the first ${SHOWN} are shown` : "";
  document.getElementById("count").textContent = `${found.length} of ${rows.length} rows${rest}`;
}

document.getElementById("search").addEventListener("input", show);
show();
