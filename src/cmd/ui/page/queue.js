// The pods that wait, in the order in which they are served, and the gangs that they belong to.
import { podId } from "./address.js";
import { h } from "./dom.js";
import { count, duration, matcher, NONE, number } from "./format.js";
import { empty, heading, noMatch, podLink, prose, table, tag } from "./widgets.js";

const waited = (item) => (item.since ? duration((Date.now() - Date.parse(item.since)) / 1000) : NONE);

const POD_COLUMNS = [
  ["Pod", "wide", (item) => podLink(item, { "data-item": "1" })],
  ["Asks for", "size", (item) => item.size],
  ["Priority", "number", (item) => item.priority],
  ["Waited", "number", waited],
  ["Why", "text", (item) => [
    item.never && tag("bad", "never"),
    !item.never && item.blockedBy && tag("warn", "quota"),
    " ",
    prose(item.never || item.reason),
  ]],
];

const GANG_COLUMNS = [
  ["Gang", "wide", (gang) => h("span.name", null, h("span.quiet", null, `${gang.namespace}/`), gang.gang)],
  ["State", "", (gang) => tag("plain", gang.state)],
  ["Minimum", "number", (gang) => number(gang.minimum)],
  ["Bound", "number", (gang) => number(gang.bound)],
  ["Waiting", "number", (gang) => number(gang.waiting)],
  ["Succeeded", "number", (gang) => number(gang.succeeded)],
];

export function queueView({ parts }, address) {
  if (!parts.waiting.length) return empty("No pod waits", "Each pod that asks for a card has one.");
  const isMatch = matcher(address.q);
  const pods = parts.waiting.filter((item) => isMatch(podId(item), item.size, item.reason));
  const gangId = (gang) => `${gang.namespace}/${gang.gang}`;
  const gangs = (parts.gangs || []).filter((gang) => gang.waiting && isMatch(gangId(gang)));
  if (!pods.length && !gangs.length) return noMatch(address);
  return [
    pods.length > 0 && [
      heading("Waiting", `${count(pods.length, "pod")}, the first in line on top. Open one for each step that was tried.`),
      table(address, "Waiting pods", POD_COLUMNS, pods, podId, (item) => podId(item) === address.pod),
    ],
    gangs.length > 0 && [
      heading("Gangs", `${number(gangs.length)} with pods that wait`),
      table(address, "Gangs", GANG_COLUMNS, gangs, gangId),
    ],
  ];
}
