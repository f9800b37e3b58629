const [map, search, pointed, shown] = ["map", "search", "pointed", "shown"].map((id) => document.getElementById(id));
const dots = [...map.querySelectorAll("circle")], cards = [...document.querySelectorAll("#topics article")];
const view = map.viewBox.baseVal, whole = { x: 0, y: 0, width: view.width, height: view.height };
let chosen = null, grabbed = null, dragged = false;

function refresh() {
  const word = search.value.trim().toLowerCase();
  const inTopic = (mark) => chosen === null || mark.dataset.topic === chosen;
  for (const tag of map.querySelectorAll("text")) tag.classList.toggle("faded", !inTopic(tag));
  const lit = dots.filter((dot) => !dot.classList.toggle("faded", !inTopic(dot) || !dot.dataset.text.toLowerCase().includes(word)));
  shown.textContent = `${lit.length} of the ${dots.length} texts on the map`;
  for (const card of cards) card.querySelector("button").setAttribute("aria-pressed", card.dataset.topic === chosen);
  map.style.setProperty("--zoom", view.width / whole.width);
}

function choose(topic) {
  chosen = chosen === topic ? null : topic;
  for (const card of cards) card.querySelector("details").open = card.dataset.topic === chosen;
  cards.find((card) => card.dataset.topic === chosen)?.scrollIntoView({ block: "nearest" });
  refresh();
}

const placeOf = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());

for (const card of cards) card.querySelector("button").onclick = () => choose(card.dataset.topic);
search.oninput = refresh;
document.getElementById("reset").onclick = () => {
  Object.assign(view, whole);
  search.value = "";
  choose(null);
};
map.onpointerover = ({ target: { dataset } }) => {
  if (dataset.row) pointed.textContent = `Row ${dataset.row}, ${dataset.topic < 0 ? "an outlier" : `topic ${dataset.topic}`}: ${dataset.text}`;
};
map.onclick = ({ target: { dataset } }) => {
  if (dataset.row && !dragged) choose(dataset.topic);
};
map.onwheel = (event) => {
  event.preventDefault();
  const at = placeOf(event), width = Math.min(Math.max(view.width * Math.exp(event.deltaY / 500), whole.width / 30), whole.width);
  const scale = width / view.width;
  Object.assign(view, width === whole.width ? whole : { x: at.x - (at.x - view.x) * scale, y: at.y - (at.y - view.y) * scale, width, height: view.height * scale });
  refresh();
};
map.onpointerdown = (event) => ([grabbed, dragged] = [placeOf(event), false]);
map.onpointerup = map.onpointerleave = () => (grabbed = null);
map.onpointermove = (event) => {
  if (!grabbed) return;
  const at = placeOf(event);
  dragged ||= Math.hypot(at.x - grabbed.x, at.y - grabbed.y) > view.width / 400;
  if (dragged) Object.assign(view, { x: view.x + grabbed.x - at.x, y: view.y + grabbed.y - at.y });
};
refresh();
