const { heads, views } = JSON.parse(document.getElementById("attention").textContent);
const [chooser, input, map] = ["chooser", "input", "map"].map((id) => document.getElementById(id));
const [layers, count] = views[0].shape;
const largest = Math.max(...heads.map((head) => head.importance)) || 1;
let chosen = heads.findIndex((head) => head.importance === largest);

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const range = (length) => [...Array(length).keys()];
const shaded = (share, title) => make("td", { style: `--share:${share}`, title });

function show() {
  const view = views[input.value], head = heads[Math.max(chosen, 0)], [, , queries, keys] = view.shape;
  const levels = atob(view.levels).slice(Math.max(chosen, 0) * queries * keys);
  const level = (query, key) => levels.charCodeAt(query * keys + key) / 255;
  chooser.querySelectorAll("button").forEach((button, n) => button.setAttribute("aria-pressed", n === chosen));
  document.getElementById("chosen").textContent =
    `Layer ${head.layer}, head ${head.head}: importance ${head.importance.toFixed(2)}, entropy ${head.entropy.toFixed(2)}${head.degenerate ? `; ${head.degenerate}` : ""}`;
  if (view.image) {
    const cells = range(keys).map((key) => make("span", { style: `background:rgb(0 0 0 / ${0.85 * (1 - level(0, key))})` }));
    const style = `display:grid;grid-template-columns:repeat(${Math.sqrt(keys)},1fr);width:320px;height:320px;background:url(${view.image}) 0 0/100% 100%`;
    return map.replaceChildren(make("div", { style }, ...cells));
  }
  const top = make("tr", {}, make("th"), ...view.tokens.map((token) => make("th", { scope: "col" }, make("span", {}, token))));
  const rows = range(queries).map((query) => make("tr", {}, make("th", { scope: "row" }, view.tokens[query]),
    ...range(keys).map((key) => shaded(level(query, key), `${Math.round(100 * level(query, key) ** 2)}%`))));
  map.replaceChildren(make("table", { className: "matrix heat" }, top, ...rows));
}

chooser.append(make("tr", {}, make("th"), ...range(count).map((n) => make("th", {}, `${n + 1}`))));
for (const layer of range(layers)) {
  chooser.append(make("tr", {}, make("th", { scope: "row" }, `layer ${layer + 1}`), ...range(count).map((n) => {
    const at = layer * count + n, onclick = () => { chosen = at; show(); };
    const style = `--share:${heads[at].importance / largest}`, ariaLabel = `layer ${layer + 1}, head ${n + 1}`;
    return make("td", {}, make("button", { onclick, style, ariaLabel }, heads[at].degenerate ? "•" : ""));
  })));
}
input.append(...views.map((view, n) => make("option", { value: n }, view.text)));
input.onchange = show;
show();
