// The details of a node, a card or a pod, beside any view.
import { CLOSED, href, podId } from "./address.js";
import { lookup, nodeNamed } from "./data.js";
import { h } from "./dom.js";
import { count, mebibytes, memory, percent } from "./format.js";
import { amountsOf, modelOf, notesOf, tenantsOf } from "./model.js";
import { bar, opener, podLink, prose, tag } from "./widgets.js";

const WHY_EVERY_MS = 10000;

const title = (address, above, name, ...tags) =>
  h("div.title", { key: "title" },
    h("div", null, h("div.quiet", null, above), h("h2", null, name), h("div.tags", null, tags)),
    h("a.close", { href: href({ ...address, ...CLOSED }), title: "Close (Esc)", "aria-label": "Close" }, "×"));

const meter = (label, text, ...amounts) =>
  h("div.meter", null, h("span.quiet", null, label), h("span", null, text), bar(...amounts));

const usedAnd = (used, format) => (used === undefined ? "" : `${format(used)} used, `);

function shareMeters({ usedMiB, memoryMiB, load, cores, profile }, isIntel) {
  const booked = isIntel ? `${cores} millicores booked` : `${cores}% booked`;
  const limit = isIntel ? cores / 10 : cores;
  return [
    meter("Memory", `${usedAnd(usedMiB, mebibytes)}${mebibytes(memoryMiB)} booked`, usedMiB, memoryMiB, memoryMiB),
    !profile && (cores > 0 || load !== undefined) &&
      meter("Compute", usedAnd(load, percent) + (cores ? booked : "no limit"), load, limit, limit || 100),
  ];
}

function idleSlices({ slices = [] }) {
  const profiles = slices.filter((slice) => !slice.busy).map((slice) => slice.profile);
  return [...new Set(profiles)].map((profile) => tag("plain", `${profiles.filter((each) => each === profile).length} × ${profile}`));
}

const tenantItem = (card) => (tenant) =>
  h("li", { key: `${podId(tenant)}/${tenant.container}/${tenant.device}` },
    h("div.line", null, podLink(tenant, { "data-item": "1" }), tag("plain", tenant.container),
      tenant.profile && tag("plain", tenant.profile), tenant.loan && tag("warn", "on loan")),
    shareMeters(tenant, card.mode === "intel"));

function cardDetails(node, card, isAlone) {
  const { used, booked, total, load, bookedCores } = amountsOf(card);
  const tenants = [...tenantsOf(card)].sort((a, b) => b.memoryMiB - a.memoryMiB || podId(a).localeCompare(podId(b)));
  const idle = idleSlices(card);
  return h("section", { key: card.id },
    !isAlone && h("h3", null,
      opener("a", { node: node.name, card: card.id }, { "data-item": "1" }, `Card ${card.index}: ${modelOf(card)}`), cardTags(card)),
    meter("Memory", `${usedAnd(used, memory)}${memory(booked)} booked of ${memory(total)}`, used, booked, total),
    meter("Compute", `${usedAnd(load, percent)}${percent(bookedCores)} booked`, load, bookedCores, 100),
    card.outsideMiB > 0 && h("p.warn", null, `${mebibytes(card.outsideMiB)} are held outside kerf.`),
    idle.length > 0 && h("div.tags", null, h("span.quiet", null, "Idle slices"), idle),
    isAlone && h("h3.tenants", null, tenants.length ? count(tenants.length, "container") : "No container is on this card"),
    h("ul.items", { key: "tenants" }, tenants.map(tenantItem(card))),
    isAlone && h("p.quiet", null, h("code", null, card.id)));
}

const cardTags = (card) => [
  card.mode !== "shared" && tag("plain", card.mode),
  card.state !== "ok" && tag({ unhealthy: "bad", cordoned: "warn" }[card.state] || "plain", card.state),
];

function nodePanel(address) {
  const node = nodeNamed(address.node);
  if (!node) return [title(address, "Node", address.node), h("p", null, "There is no such node with cards now.")];
  const notes = notesOf(node).map(([level, text]) => tag(level, text));
  if (!address.card) {
    return [title(address, "Node", node.name, notes), node.cards.map((card) => cardDetails(node, card, false))];
  }
  const above = opener("a", { node: node.name }, null, node.name);
  const card = node.cards.find((each) => each.id === address.card);
  if (!card) return [title(address, above, address.card), h("p", null, "The node has no such card now.")];
  return [title(address, above, `Card ${card.index}: ${modelOf(card)}`, cardTags(card), notes), cardDetails(node, card, true)];
}

const step = ({ step: name, helps, text }) =>
  h("li.step", { key: name }, tag(helps ? "good" : "plain", helps ? "yes" : "no"), h("b", null, name), h("span", null, prose(text)));

function heldItem(nodeName, share) {
  const { cards = [] } = nodeNamed(nodeName) || {};
  const card = cards.find((each) => each.id === share.device || tenantsOf(each).some((t) => t.device === share.device));
  const where = card ? opener("a", { node: nodeName, card: card.id }, { "data-item": "1" }, `Card ${card.index}: ${modelOf(card)}`) : share.device;
  return h("li", { key: `${share.container}/${share.device}` },
    h("div.line", null, where, tag("plain", share.container), share.loan && tag("warn", "on loan")),
    shareMeters(share, card && card.mode === "intel"));
}

function whyDetails(why) {
  const { holds = [], steps = [], troubles = [], warnings = [], unread = [] } = why;
  return h("section", { key: "why" },
    h("p.summary", null, "It ", prose(why.summary), /[.:]$/.test(why.summary) || holds.length ? "" : "."),
    h("ul.items", { key: "holds" }, holds.map((share) => heldItem(why.node, share))),
    troubles.map(({ kind, text, remedy }) => h("p", null, tag("bad", kind), ` ${text} `, h("span.quiet", null, prose(remedy)))),
    warnings.map((text) => h("p.warn", null, text)),
    h("ol.items", { key: "steps" }, steps.map(step)),
    unread.length > 0 && h("p.warn", null, `This may be wrong: you cannot list the cluster's ${unread.join(", ")}.`),
    why.scheduler && h("p.quiet", null, `kube-scheduler last said: ${why.scheduler}`));
}

function podPanel({ parts }, address) {
  const [namespace, pod = ""] = address.pod.split("/");
  const isWaiting = parts.waiting.some((item) => podId(item) === address.pod);
  const { report, error } = lookup("why", { namespace, pod }, WHY_EVERY_MS, isWaiting);
  return [
    title(address, `Pod in ${namespace}`, pod),
    error && h("p.warn", { key: "error" }, error),
    !error && (report ? whyDetails(report) : h("p.quiet", null, "Asking…")),
    h("p.quiet", { key: "command" }, h("code", null, `kerf why ${address.pod}`)),
  ];
}

// Null while nothing is open.
export function panel(cluster, address) {
  if (address.pod) return podPanel(cluster, address);
  return address.node ? nodePanel(address) : null;
}
