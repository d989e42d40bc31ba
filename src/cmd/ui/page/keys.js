// Moving between the items of a view, which are the elements with `data-item`.

// Of the next row in that direction, the item that lies most nearly above or below.
function nextRow(items, at, step) {
  const from = items[at].getBoundingClientRect();
  let best = null;
  for (let i = at + step, n = 0; items[i] && n < 400; i += step, n++) {
    const box = items[i].getBoundingClientRect();
    const gap = step > 0 ? box.top - from.bottom : from.top - box.bottom;
    const cost = gap + 3 * Math.abs(box.left - from.left);
    if (gap > -2 && (!best || cost < best.cost)) best = { item: items[i], cost };
  }
  return best && best.item;
}

function nextColumn(items, at, step) {
  const from = items[at].getBoundingClientRect();
  for (let i = at + step, n = 0; items[i] && n < 80; i += step, n++) {
    const box = items[i].getBoundingClientRect();
    if (Math.abs(box.top - from.top) < from.height / 2) return items[i];
  }
  return items[at + step];
}

const inOrder = (items, at, step) => items[at + step];
const MOVES = new Map([
  ["j", [inOrder, 1]],
  ["k", [inOrder, -1]],
  ["ArrowRight", [nextColumn, 1]],
  ["ArrowLeft", [nextColumn, -1]],
  ["ArrowDown", [nextRow, 1]],
  ["ArrowUp", [nextRow, -1]],
]);

// False if the key is not for moving. Arrows scroll as usual unless an item has the focus.
export function moveFocus(area, key) {
  if (!MOVES.has(key)) return false;
  const [find, step] = MOVES.get(key);
  const items = [...area.querySelectorAll("[data-item]")];
  const at = items.indexOf(document.activeElement);
  if (at < 0 && find !== inOrder) return false;
  const top = document.getElementById("top").offsetHeight;
  const next = at < 0 ? items.find((item) => item.getBoundingClientRect().top >= top) : find(items, at, step);
  if (next) {
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  }
  return true;
}
