// `kerf usage`: what was booked and not used, day by day, and what pods could ask for instead.
import { href } from "./address.js";
import { lookup } from "./data.js";
import { h, memo } from "./dom.js";
import { count, duration, matcher, mebibytes, memory, NONE, number, part, percent, sum } from "./format.js";
import { bar, choice, empty, figure, heading, legend, noMatch, podLink, table, tag } from "./widgets.js";

const USAGE_EVERY_MS = 60000;
const PERIODS = [["7", "7 days"], ["30", "30 days"], ["90", "90 days"], ["365", "Year"]];
const DATE = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const WEEKDAY = new Intl.DateTimeFormat("en", { weekday: "short", timeZone: "UTC" });

const known = (value) => (value === null ? undefined : value);
const hours = (value) => (value > 0 && value < 1 ? Math.max(value, 0.01).toFixed(2) : number(value));
const dateOf = (day) => DATE.format(new Date(day.day));
const wastedPercent = (row) => (row.measuredCardHours ? 100 * part(row.wastedCardHours, row.measuredCardHours) : undefined);

// Used, then unused, then what no agent measured, as parts of `total`.
const stack = (row, total) => ({
  used: part(row.usedCardHours, total),
  booked: part(row.measuredCardHours, total),
  all: part(row.cardHours, total),
});

// A round number no less than `value`, whose half is round too.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 0.02)));
  return unit * [1, 1.2, 1.6, 2, 2.4, 3, 4, 6, 8, 10].find((step) => step * unit >= Math.max(value, 0.02));
}

function chart(days) {
  const top = roundUp(Math.max(...days.map((day) => day.cardHours)));
  const describe = (day) =>
    `${dateOf(day)}: ${hours(day.cardHours)} card-hours booked, ${hours(day.usedCardHours)} used, ${hours(day.wastedCardHours)} wasted`;
  const namesEach = days.length <= 7;
  const named = namesEach ? days : [0, 1, 2, 3, 4].map((i) => days[Math.round((i * (days.length - 1)) / 4)]);
  return h("div.sheet.plot", null,
    h("div.scale", null, [top, top / 2, 0].map((value) => h("span", null, hours(value)))),
    h("div.days", { role: "list", class: days.length > 100 && "dense" }, days.map((day) =>
      h("span.bar.stack.day", { role: "listitem", title: describe(day), vars: stack(day, top) }))),
    h("div.dates", { class: namesEach && "each" }, named.map((day) => h("span", null, (namesEach ? WEEKDAY : DATE).format(new Date(day.day))))));
}

const rowColumns = (title, most) => [
  [title, "wide", (row) => h("span.name", null, row.name || "(none)")],
  ["Used against booked", "chart", (row) => h("span.bar.stack", { vars: stack(row, most) })],
  ["Card-hours", "number", (row) => hours(row.cardHours)],
  ["Wasted", "number", (row) => [hours(row.wastedCardHours), h("span.quiet.share", null, percent(wastedPercent(row)))]],
  ["Idle", "number", (row) => percent(known(row.idlePercent))],
  ["Peak memory", "number", (row) => percent(known(row.peakPercent))],
];

const saving = (row) => (row.suggestedMiB ? row.count * Math.max(0, row.bookedMiB - row.suggestedMiB) : 0);
const request = (mib, cores) => (mib ? [mebibytes(mib), cores ? `, ${cores}%` : ""] : NONE);

const CONTAINER_COLUMNS = [
  ["Container", "wide", (row) => [podLink(row, { "data-item": "1" }), " ", tag("plain", row.name), row.count > 1 && ` × ${row.count}`]],
  ["Peak against booked", "chart", (row) => bar(known(row.peakMiB), row.bookedMiB, row.bookedMiB)],
  ["Measured for", "number", (row) => duration(row.measuredSeconds)],
  ["Idle for", "number", (row) => (row.idle ? tag("warn", duration(row.idleSeconds)) : NONE)],
  ["Books", "number", (row) => request(row.bookedMiB, row.bookedCores)],
  ["Peak", "number", (row) => mebibytes(known(row.peakMiB))],
  ["Suggested", "number", (row) => h("b", null, request(row.suggestedMiB, row.bookedCores && row.suggestedCores))],
  ["Frees", "number", (row) => (saving(row) ? memory(saving(row)) : NONE)],
];

// The containers that run, those that would free most first.
const containersOf = (report) =>
  report.pods
    .filter((pod) => !pod.ended)
    .flatMap((pod) => pod.containers.map((each) => ({ ...each, namespace: pod.namespace, pod: pod.name, team: pod.team })))
    .sort((a, b) => saving(b) - saving(a));

function summary({ total }, containers) {
  const idle = containers.filter((row) => row.idle);
  return h("div.figures", { key: "figures" },
    figure("Booked", hours(total.cardHours), "card-hours"),
    figure("Used", hours(total.usedCardHours), `of ${hours(total.measuredCardHours)} measured`),
    figure("Wasted", percent(wastedPercent(total)), `${hours(total.wastedCardHours)} card-hours`),
    figure("Idle now", number(idle.length), `holding ${memory(sum(idle, (row) => row.count * row.bookedMiB))}`),
    figure("Could be freed", memory(sum(containers, saving)), `by ${count(containers.filter(saving).length, "suggestion")}`));
}

function body(report, address) {
  const all = containersOf(report);
  const warnings = report.warnings.map((text) => h("p.warn", null, text));
  if (!report.total.cardHours && !all.length) {
    return h("div", null, warnings, empty("Nothing was booked in this period", "Totals appear here soon after a pod gets a card."));
  }
  const isMatch = matcher(address.q);
  const rows = report.rows.filter((row) => isMatch(`${row.name}/`));
  const containers = all.filter((row) => isMatch(`${row.namespace}/${row.pod}`, row.name, row.team));
  const title = report.by.replace(/^label:/, "").replace(/^(namespace|team)$/, (word) => word[0].toUpperCase() + word.slice(1));
  return h("div", null,
    warnings,
    summary(report, all),
    h("div.controls", { key: "legend" }, heading("Card-hours", "for each day, in UTC"),
      legend(["used", "used"], ["booked", "wasted"], ["unmeasured", "not measured"])),
    memo("chart", [report], () => chart(report.days)),
    address.q && !rows.length && !containers.length && noMatch(address),
    rows.length > 0 && [
      heading(`By ${title.toLowerCase()}`, "the most card-hours first"),
      table(address, "Totals", rowColumns(title, rows[0].cardHours), rows, (row) => row.name, undefined, 10),
    ],
    containers.length > 0 && [
      heading("Suggested requests", `${count(containers.length, "running container")}, those that would free most first`),
      table(address, "Suggested requests", CONTAINER_COLUMNS, containers, (row) => `${row.namespace}/${row.pod}/${row.name}`,
        (row) => `${row.namespace}/${row.pod}` === address.pod),
    ]);
}

export function wasteView(cluster, address) {
  const { report, error } = lookup("usage", { by: address.by || "namespace", days: address.days || "30" }, USAGE_EVERY_MS);
  return [
    h("div.controls", { key: "controls" },
      choice(address, "days", PERIODS, "30"),
      choice(address, "by", [["namespace", "By namespace"], ["team", "By team"]]),
      report && error && h("span.warn", null, `This is out of date: ${error}`)),
    report && memo("report", [report, href(address)], () => body(report, address)),
    !report && (error ? empty("Usage cannot be shown", error) : empty("Reading the totals…")),
  ];
}
