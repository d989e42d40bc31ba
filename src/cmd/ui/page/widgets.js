// The pieces that several views have.
import { href, podId } from "./address.js";
import { h } from "./dom.js";
import { number, part } from "./format.js";

const PAGE = 200;

// The CSS variables and the class that paint used and booked as parts of a total.
export const fill = (used, booked, total) => ({
  class: used === undefined ? "unmeasured" : null,
  vars: { used: part(used || 0, total).toFixed(3), booked: part(booked, total).toFixed(3) },
});

export const bar = (used, booked, total) => h("span.bar", fill(used, booked, total));
export const tag = (level, text) => h("span.tag", { class: level }, text);
export const legend = (...entries) =>
  h("div.legend", null, entries.map(([kind, text]) => h("span", null, h("i", { class: kind }), text)));

// A link that opens the panel. Its address names only the target; app.js adds the other choices.
export const opener = (selector, target, attributes, ...children) =>
  h(selector, { href: href({ view: "map", ...target }), "data-opens": "1", ...attributes }, children);

export const podLink = (item, attributes) =>
  opener("a.name", { pod: podId(item) }, attributes, h("span.quiet", null, `${item.namespace}/`), item.pod);

export const figure = (label, value, ...notes) =>
  h("div.figure", { key: label }, h("div.label", null, label), h("div.value", null, value), h("div.note", null, notes));

// Links that set one choice of the address. `options` are [value, label], and `usual` is left out of it.
export function choice(address, name, options, usual = options[0][0]) {
  const current = address[name] || usual;
  const link = ([value, label]) =>
    h("a", {
      href: href({ ...address, [name]: value === usual ? null : value, rows: null }),
      "aria-current": value === current && "true",
    }, label);
  return h("div.choice", { role: "group", "aria-label": name, key: name }, options.map(link));
}

export const empty = (title, ...text) => h("div.empty", { key: "empty" }, h("h2", null, title), h("p", null, text));
export const noMatch = (address) =>
  empty("Nothing matches", h("a", { href: href({ ...address, q: null, show: null }) }, "Show all"));

// Each column is [heading, class, cell]. A long list is cut, and the address says where.
export function table(address, name, columns, items, keyOf, isCurrent = () => false, atFirst = PAGE) {
  const most = Math.max(atFirst, Number(address.rows) || 0);
  const row = (item) =>
    h("tr", { key: keyOf(item), class: isCurrent(item) && "current" },
      columns.map(([heading, kind, cell]) => h("td", { class: kind, "data-label": heading }, cell(item))));
  return h("div.sheet", { key: name },
    h("table", { "aria-label": name },
      h("thead", null, h("tr", null, columns.map(([heading, kind]) => h("th", { class: kind, scope: "col" }, heading)))),
      h("tbody", null, items.slice(0, most).map(row))),
    items.length > most &&
      h("a.more", { href: href({ ...address, rows: most + PAGE }) }, `Show more: ${number(items.length - most)} left`));
}

export const heading = (title, note) => h("h2.section", { key: `heading ${title}` }, title, h("span.quiet", null, note));

// Text of kerf's own, in which `this` is a command.
export const prose = (text) => text.split("`").map((piece, i) => (i % 2 ? h("code", null, piece) : piece));
