// Teams against their guarantees, and what each namespace books and uses.
import { href } from "./address.js";
import { h } from "./dom.js";
import { count, matcher, memory, NONE, number, part, percent } from "./format.js";
import { namespacesOf } from "./model.js";
import { bar, empty, heading, legend, noMatch, table, tag } from "./widgets.js";

// The line for the guarantee is at the same place in each row, unless a team has over twice as much.
function guaranteeBar({ guaranteed, booked, borrowed }) {
  const scale = Math.max(2 * guaranteed, booked);
  const vars = { used: part(booked - borrowed, scale), booked: part(booked, scale), mark: part(guaranteed, scale) };
  return h("span.bar.guarantee", { vars });
}

function standing(row) {
  if (row.borrowed > 0) return tag("warn", `borrows ${number(row.borrowed)}`);
  if (row.booked >= row.guaranteed) return tag("plain", "at its guarantee");
  return tag("plain", `${number(row.guaranteed - row.booked)} left`);
}

// A search for "NAME/" finds the pods of that namespace.
const search = (view, namespace, text, attributes) => h("a", { href: href({ view, q: `${namespace}/` }), ...attributes }, text);

function teamName({ team, namespaces }) {
  const link = (name, text, kind) => search("map", name, text, { class: kind, "data-item": "1" });
  if (namespaces.length === 1) return link(namespaces[0], team, "name");
  return [h("b", null, team), h("div.list", null, namespaces.map((name) => link(name, name, "quiet")))];
}

const TEAM_COLUMNS = [
  ["Team", "wide", teamName],
  ["Resource", "quiet", (row) => row.resource],
  ["Booked against the guarantee", "chart", guaranteeBar],
  ["Booked", "number", (row) => number(row.booked)],
  ["Guaranteed", "number", (row) => number(row.guaranteed)],
  ["Ceiling", "number", (row) => number(row.ceiling)],
  ["In use", "number", (row) => memory(row.usedMiB)],
  ["Waiting", "number", (row) => {
    if (!row.waiting) return NONE;
    return row.namespaces.length === 1 ? search("queue", row.namespaces[0], row.waiting) : row.waiting;
  }],
  ["Standing", "", standing],
];

const namespaceColumns = (most) => [
  ["Namespace", "wide", (row) => search("map", row.namespace, row.namespace, { class: "name", "data-item": "1" })],
  ["Memory, used against booked", "chart", (row) => bar(row.used, row.booked, most)],
  ["Pods", "number", (row) => number(row.pods.size)],
  ["Booked", "number", (row) => memory(row.booked)],
  ["Used", "number", (row) => memory(row.used)],
  ["Of booked", "number", (row) => (row.used === undefined ? NONE : percent(100 * part(row.used, row.booked)))],
];

export function teamsView({ nodes, parts }, address) {
  const isMatch = matcher(address.q);
  const all = parts.teams || [];
  const teams = all.filter((row) => isMatch(row.team, row.resource, ...row.namespaces.map((name) => `${name}/`)));
  const namespaces = namespacesOf(nodes).filter((row) => isMatch(`${row.namespace}/`));
  if (address.q && !teams.length && !namespaces.length) return noMatch(address);
  return [
    !all.length && empty("No team has a guarantee", "An ElasticQuota gives its namespace one, and lets it borrow what is idle."),
    teams.length > 0 && [
      h("div.controls", { key: "controls" },
        heading("Guarantees", count(new Set(teams.map((row) => row.team)).size, "team")),
        legend(["used", "within the guarantee"], ["borrowed", "borrowed"], ["mark", "guarantee"])),
      table(address, "Teams", TEAM_COLUMNS, teams, (row) => `${row.team} ${row.resource}`),
    ],
    namespaces.length > 0 && [
      heading("Namespaces", `${number(namespaces.length)} with bookings`),
      table(address, "Namespaces", namespaceColumns(namespaces[0].booked), namespaces, (row) => row.namespace),
    ],
  ];
}
