// Draws the whole page from the cluster and the address, whenever either changes.
import { CLOSED, href, readAddress } from "./address.js";
import { cluster, follow } from "./data.js";
import { h, patch } from "./dom.js";
import { number } from "./format.js";
import { moveFocus } from "./keys.js";
import { mapView } from "./map.js";
import { panel } from "./panel.js";
import { queueView } from "./queue.js";
import { teamsView } from "./teams.js";
import { wasteView } from "./waste.js";
import { empty } from "./widgets.js";

const VIEWS = new Map([
  ["map", ["Map", mapView]],
  ["teams", ["Teams", teamsView]],
  ["queue", ["Queue", queueView]],
  ["waste", ["Waste", wasteView]],
]);

const byId = (id) => document.getElementById(id);
const clock = (ms) => new Date(ms).toLocaleTimeString();
let address = readAddress();
let openedFrom = null; // the link that gets the focus back when the panel closes

// What is wrong with the data on screen, as [short, long], or null.
function loss() {
  const { lost } = cluster.parts;
  if (cluster.isServerLost) {
    const age = cluster.heardAt ? ` This is the cluster as of ${clock(cluster.heardAt)}.` : "";
    return ["kerf ui does not answer", `${age} The page goes on by itself once the command runs again.`];
  }
  return lost ? ["The cluster does not answer", ` Nothing new has come since ${clock(lost.since)}. Trying again: ${lost.why}`] : null;
}

function drawTop(lost) {
  const { about = { unread: [] }, waiting = [] } = cluster.parts;
  patch(byId("tabs"), [...VIEWS].map(([view, [label]]) =>
    h("a", { href: href({ view, q: address.q }), "aria-current": view === address.view && "page" }, label,
      view === "queue" && waiting.length > 0 && h("span.count", null, number(waiting.length)))));
  const place = [(about.server || "").replace(/^https?:\/\//, ""), about.namespace].filter(Boolean).join(", ");
  patch(byId("contact"),
    h("span.server", { title: about.version && `kerf ${about.version}` }, place),
    h("span.light", { class: lost ? "bad" : cluster.nodes && "good" }, lost ? "Out of date" : "Live"));
  patch(byId("banner"), lost && h("p", null, h("b", null, `${lost[0]}.`), lost[1]));
  const [label] = VIEWS.get(address.view) || ["kerf"];
  const title = `${lost ? "Out of date · " : ""}${waiting.length ? `${waiting.length} waiting · ` : ""}${label} · kerf`;
  if (document.title !== title) document.title = title;
}

function view() {
  if (!VIEWS.has(address.view)) return empty("There is no such view", h("a", { href: "#/map" }, "Go to the map"));
  if (!cluster.nodes) return empty("Reading the cluster…");
  const { unread } = cluster.parts.about;
  return h("div", { key: address.view },
    VIEWS.get(address.view)[1](cluster, address),
    unread.length > 0 && h("p.quiet", { key: "unread" }, `Left out, since you may not read them: ${unread.join(", ")}.`));
}

function draw() {
  const lost = loss();
  const details = cluster.nodes && panel(cluster, address);
  document.body.classList.toggle("stale", Boolean(lost));
  document.body.classList.toggle("with-panel", Boolean(details));
  drawTop(lost);
  patch(byId("view"), view());
  byId("panel").hidden = !details;
  patch(byId("panel"), details && h("div", { key: `${address.pod} ${address.node} ${address.card}` }, details));
}

const openItem = ({ node, card, pod }) => [node, card, pod].filter(Boolean).join(" ");

function followAddress() {
  const before = address;
  address = readAddress();
  if (byId("search").value !== (address.q || "")) byId("search").value = address.q || "";
  draw();
  if (address.view !== before.view) scrollTo(0, 0);
  if (openItem(address) === openItem(before)) return;
  // The panel narrows the view, which may have moved what was clicked.
  const isOnPage = openedFrom && openedFrom.isConnected;
  if (isOnPage) openedFrom.scrollIntoView({ block: "nearest" });
  byId("panel").scrollTop = 0;
  if (openItem(address)) byId("panel").focus({ preventScroll: true });
  else if (isOnPage) openedFrom.focus({ preventScroll: true });
}

function goTo(next) {
  history.pushState(null, "", href(next));
  followAddress();
}

// Typing adds no steps to the browser's history.
function searchFor(q) {
  history.replaceState(null, "", href({ ...address, q, rows: null }));
  followAddress();
}

function startSearch() {
  byId("search").focus({ preventScroll: true });
  byId("search").select();
}

function onClick(event) {
  const link = event.target.closest("a[data-opens]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (byId("view").contains(link)) openedFrom = link;
  goTo({ ...address, ...CLOSED, ...readAddress(link.hash), view: address.view });
}

// With nothing stored, the page follows the system. Storage may be switched off.
function setTheme(toggle) {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (toggle) root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  if (toggle && root.dataset.theme === system) root.dataset.theme = "";
  try {
    if (toggle) localStorage.setItem("theme", root.dataset.theme);
    else root.dataset.theme = localStorage.getItem("theme") || "";
  } catch (error) {
    // The choice then lasts until the page is closed.
  }
}

// False if the key is left to the browser.
function onKey({ key, target }) {
  const search = byId("search");
  if (target === search) {
    if (key === "Escape") searchFor("");
    if (!["Escape", "Enter", "ArrowDown"].includes(key)) return false;
    search.blur();
    return key === "Escape" || moveFocus(byId("view"), "j");
  }
  const viewName = [...VIEWS.keys()][Number(key) - 1];
  if (viewName) goTo({ view: viewName, q: address.q });
  else if (key === "/") startSearch();
  else if (key === "t") setTheme(true);
  else if (key === "?") byId("help").showModal();
  else if (key === "Escape" && openItem(address)) goTo({ ...address, ...CLOSED });
  else if (key === "Escape") searchFor("");
  else return moveFocus(byId("panel").contains(target) ? byId("panel") : byId("view"), key);
  return true;
}

addEventListener("hashchange", followAddress);
addEventListener("click", onClick);
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("help").open) return;
  if (onKey(event)) event.preventDefault();
});
byId("search").addEventListener("input", ({ target }) => searchFor(target.value));
byId("theme").addEventListener("click", () => setTheme(true));
byId("keys").addEventListener("click", () => byId("help").showModal());
byId("help").addEventListener("click", () => byId("help").close());
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--top", `${byId("top").offsetHeight}px`);
}).observe(byId("top"));

setTheme(false);
followAddress();
let isFirst = true;
follow(() => {
  draw();
  if (!isFirst || !cluster.nodes) return;
  isFirst = false;
  const shared = byId("view").querySelector(".current");
  if (shared) shared.scrollIntoView({ block: "center" });
}, () => address.node);
