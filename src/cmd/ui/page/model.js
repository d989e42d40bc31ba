// What the views derive from the status. A node that has not changed is the same object, so each
// result is worked out once.
import { podId } from "./address.js";
import { part, sum } from "./format.js";

function remembered(derive) {
  const known = new WeakMap();
  return (object) => known.get(object) || known.set(object, derive(object)).get(object);
}

export const modelOf = (card) => card.type.replace(/^(NVIDIA[ -]|Tesla )+/, "") || card.mode;

// A card's containers, those on its slices included.
export const tenantsOf = remembered((card) => [
  ...(card.pods || []),
  ...(card.slices || []).flatMap((slice) => slice.pods.map((pod) => ({ ...pod, profile: slice.profile }))),
]);

// Memory in MiB, and compute in percent of the card. What is not measured is undefined.
export const amountsOf = remembered((card) => {
  const measured = tenantsOf(card).filter((tenant) => "usedMiB" in tenant);
  const ofSlices = card.slices && measured.length ? sum(measured, (tenant) => tenant.usedMiB) : undefined;
  // What the driver keeps is in the card's use, but not in its size.
  const used = "usedMiB" in card ? Math.max(0, card.usedMiB - card.reservedMiB) : ofSlices;
  return {
    total: card.memoryMiB,
    booked: card.bookedMiB,
    used,
    unused: used === undefined ? 0 : Math.max(0, card.bookedMiB - used),
    bookedCores: 100 * part(card.bookedCores, card.cores),
    load: card.load,
  };
});

// What an operator should know of a node, each as [level, text].
export const notesOf = remembered((node) =>
  [
    node.agent === "away" && ["bad", "agent away"],
    node.fault && ["bad", node.fault],
    ...node.bars.map((text) => ["bad", text]),
    node.cordoned && ["warn", "cordoned"],
    node.plan && [node.plan === "failed" ? "bad" : "warn", `plan ${node.plan}`],
    node.agent === "hami" && ["plain", "served by HAMi"],
    node.counted && ["plain", `another plugin: ${node.counted.taken} of ${node.counted.cards} cards taken`],
  ].filter(Boolean),
);

export const isServing = (node) => !node.cordoned && node.agent !== "away";
export const isCardInTrouble = (card) => card.state === "unhealthy" || card.state === "cordoned";
export const isNodeInTrouble = (node) => notesOf(node).some(([level]) => level !== "plain");

export const searchTextOf = remembered((card) =>
  [card.id, card.type, card.mode, card.state, ...tenantsOf(card).map((t) => `${podId(t)} ${t.container}`)].join(" "),
);

export const totalsOf = remembered((nodes) => {
  const cards = nodes.flatMap((node) => node.cards);
  const amounts = cards.map(amountsOf);
  const totalOf = (key) => sum(amounts, (amount) => amount[key]);
  const nMeasured = amounts.filter((amount) => amount.used !== undefined).length;
  return {
    cards: cards.length,
    empty: cards.filter((card) => !card.bookedMiB && !tenantsOf(card).length).length,
    unmeasured: amounts.filter((amount) => amount.booked && amount.used === undefined).length,
    total: totalOf("total"),
    booked: totalOf("booked"),
    used: nMeasured ? totalOf("used") : undefined,
    unused: nMeasured ? totalOf("unused") : undefined,
    bookedCores: totalOf("bookedCores") / (cards.length || 1),
    load: nMeasured ? totalOf("load") / cards.length : undefined,
    troubled: nodes.filter((node) => isNodeInTrouble(node) || node.cards.some(isCardInTrouble)).length,
  };
});

// By namespace: the memory that its containers book and use.
export const namespacesOf = remembered((nodes) => {
  const rows = new Map();
  for (const tenant of nodes.flatMap((node) => node.cards).flatMap(tenantsOf)) {
    const { namespace } = tenant;
    const row = rows.get(namespace) || rows.set(namespace, { namespace, pods: new Set(), booked: 0 }).get(namespace);
    row.pods.add(tenant.pod);
    row.booked += tenant.memoryMiB;
    if ("usedMiB" in tenant) row.used = (row.used || 0) + tenant.usedMiB;
  }
  return [...rows.values()].sort((a, b) => b.booked - a.booked || a.namespace.localeCompare(b.namespace));
});
