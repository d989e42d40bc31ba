// The map: a tile for each node, with its cards.
import { h, memo } from "./dom.js";
import { count, matcher, memory, number, part, percent } from "./format.js";
import {
  amountsOf, isCardInTrouble, isNodeInTrouble, isServing, modelOf, notesOf, searchTextOf, tenantsOf, totalsOf,
} from "./model.js";
import { bar, choice, empty, figure, fill, heading, legend, noMatch, opener, prose, tag } from "./widgets.js";

const MOST_DETAILED = 40; // nodes

const FILTERS = new Map([
  ["all", ["All", () => true]],
  ["free", ["Half free", (card, node) => isServing(node) && !isCardInTrouble(card) && 2 * card.bookedMiB <= card.memoryMiB]],
  ["unused", ["Underused", (card) => card.state === "idle" || 2 * amountsOf(card).unused > card.bookedMiB]],
  ["trouble", ["Trouble", (card, node) => isCardInTrouble(card) || isNodeInTrouble(node)]],
]);

function describe(card) {
  const { used, booked, total, load, bookedCores } = amountsOf(card);
  const ofCard = (mib) => percent(mib === undefined ? mib : 100 * part(mib, total));
  return `Card ${card.index}, ${modelOf(card)}, ${card.state}\n` +
    `Memory: ${ofCard(used)} used, ${ofCard(booked)} booked\n` +
    `Compute: ${percent(load)} used, ${percent(bookedCores)} booked`;
}

const cardLink = (selector, node, card, attributes, ...children) =>
  opener(selector, { node: node.name, card: card.id }, { key: card.id, tabindex: -1, "data-item": "1", ...attributes }, children);

function cardCell(node, card, marks, showsCompute) {
  const { used, booked, total, load, bookedCores } = amountsOf(card);
  const paint = showsCompute ? fill(load, bookedCores, 100) : fill(used, booked, total);
  const classes = [card.state, marks, paint.class].filter(Boolean).join(" ");
  return cardLink("a.cell", node, card, { class: classes, vars: paint.vars, title: describe(card) });
}

function cardRow(node, card, marks, namesModel) {
  const { used, booked, total, load, bookedCores } = amountsOf(card);
  const nTenants = tenantsOf(card).length;
  let note = nTenants ? number(nTenants) : "";
  if (card.state !== "ok") note = tag({ unhealthy: "bad", cordoned: "warn" }[card.state] || "plain", card.state);
  else if (card.slices) note = tag("plain", card.mode.toUpperCase());
  return cardLink("a.card", node, card, { class: marks, title: describe(card) },
    h("span.index", null, card.index),
    namesModel && h("span.model", null, modelOf(card)),
    bar(used, booked, total),
    h("span.amount", null, number(booked / 1024), h("span.quiet", null, `/${number(total / 1024)}`)),
    bar(load, bookedCores, 100),
    h("span.state", null, note));
}

const modelsOf = (node) => [...new Set(node.cards.map(modelOf))];

// `matches` has a 1 for each card that the search and the filter let through.
function tile(node, matches, openCard, isOpen, size) {
  const notes = notesOf(node);
  const level = ["bad", "warn"].find((each) => notes.some((note) => note[0] === each));
  const isMixed = modelsOf(node).length > 1;
  const marks = (card, i) => [matches[i] === "0" && "dimmed", card.id === openCard && "current"].filter(Boolean).join(" ");
  const title = [node.name, ...notes.map((note) => note[1])].join("\n");
  const name = opener("a.name", { node: node.name }, { title, "data-item": "1" },
    size === "rows" ? node.name : node.name.replace(/^([^.]*[^.\d][^.]*)\..*/, "$1"));
  const classes = [level, isOpen && "current", isMixed && "mixed"].filter(Boolean).join(" ");
  if (size !== "rows") {
    return h("div.node", { class: classes }, name,
      h("div.cells", null, node.cards.map((card, i) => cardCell(node, card, marks(card, i), size === "compute"))));
  }
  return h("div.node", { class: classes },
    h("div.head", null, name, !isMixed && h("span.quiet", null, modelsOf(node)), notes.map(([kind, text]) => tag(kind, text))),
    node.cards.length > 0 &&
      h("div.card.columns", { "aria-hidden": "true" }, h("span"), isMixed && h("span"),
        ["memory", "GiB", "compute", "pods"].map((text) => h("span", null, text))),
    node.cards.map((card, i) => cardRow(node, card, marks(card, i), isMixed)));
}

function summary(nodes) {
  const totals = totalsOf(nodes);
  const ofAll = (mib) => (mib === undefined ? undefined : 100 * part(mib, totals.total));
  const labelled = (value, label) => h("span", null, percent(value), h("small", null, ` ${label}`));
  const share = (booked, used) => [labelled(booked, "booked"), labelled(used, "used")];
  let measured = `of ${memory(totals.booked)} booked`;
  if (totals.unmeasured) measured = `${count(totals.unmeasured, "card")} not measured`;
  return h("div.figures.four", { key: "figures" },
    figure("Cards", number(totals.cards), `${number(totals.empty)} empty, on ${count(nodes.length, "node")}`),
    figure(`Memory, ${memory(totals.total)}`, share(ofAll(totals.booked), ofAll(totals.used)), bar(totals.used, totals.booked, totals.total)),
    figure("Compute", share(totals.bookedCores, totals.load), bar(totals.load, totals.bookedCores, 100)),
    figure("Booked and unused", h("a", { href: "#/waste" }, memory(totals.unused)), measured));
}

function groupName(node) {
  const models = modelsOf(node);
  if (!models.length) return "No cards listed";
  return models.length > 1 ? "Mixed" : models[0];
}

export function mapView({ nodes, parts }, address) {
  if (!nodes.length) return empty("No node has cards", prose("`kerf doctor` may tell why."));
  const usualSize = nodes.length > MOST_DETAILED ? "memory" : "rows";
  const size = ["rows", "memory", "compute"].includes(address.cards) ? address.cards : usualSize;
  const [, passes] = FILTERS.get(address.show) || FILTERS.get("all");
  const isMatch = matcher(address.q);
  const groups = new Map();
  for (const node of nodes) {
    const matches = node.cards.map((card) => Number(passes(card, node) && isMatch(node.name, searchTextOf(card)))).join("");
    const isBareMatch = !matches && passes({}, node) && isMatch(node.name);
    if (!matches.includes("1") && !isBareMatch) continue;
    const isOpen = address.node === node.name;
    const inputs = [node, matches, isOpen && address.card, isOpen, size];
    const name = size === "rows" ? "" : groupName(node);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(memo(node.name, inputs, () => tile(...inputs)));
  }
  const { mayMeasure, measuredEverySeconds } = parts.about;
  const { troubled } = totalsOf(nodes);
  const badge = troubled > 0 && h("span.count.bad", null, number(troubled));
  return [
    summary(nodes),
    h("div.controls", { key: "controls" },
      choice(address, "show", [...FILTERS].map(([name, [label]]) => [name, [label, name === "trouble" && badge]])),
      choice(address, "cards", [["rows", "Detailed"], ["memory", "Memory"], ["compute", "Compute"]], usualSize),
      !mayMeasure && h("span.quiet", null, prose("Use is not shown: that needs `get` on `pods/proxy` in kerf's namespace.")),
      mayMeasure && measuredEverySeconds > 10 && h("span.quiet", null, `Use is measured every ${measuredEverySeconds} s`),
      legend(["used", "used"], ["booked", "booked, unused"], ["unmeasured", "booked, not measured"], ["free", "free"])),
    !groups.size && noMatch(address),
    [...groups.keys()].sort().map((name) => [
      name && heading(name, count(groups.get(name).length, "node")),
      h("div.map", { key: `nodes ${name}`, class: size === "rows" ? "detailed" : "compact" }, groups.get(name)),
    ]),
  ];
}
