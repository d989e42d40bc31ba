// Views describe what they show as plain objects, and patch() changes only what differs. Elements
// therefore last, and with them focus, scroll and a selection. Text only ever becomes a text node.

const toNode = (child) => (typeof child === "object" ? child : { text: String(child) });
const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";

function listOf(children, list = []) {
  for (const child of children) {
    if (Array.isArray(child)) listOf(child, list);
    else if (isShown(child)) list.push(toNode(child));
  }
  return list;
}

// h("a.card.wide", {href, key, vars}, ...children). `vars` are CSS variables; `key` names an item.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const { key, vars = {}, ...rest } = attributes || {};
  rest.class = [...classes, rest.class].filter(Boolean).join(" ") || null;
  return { tag, key, vars, attributes: rest, children: listOf(children) };
}

// An item that is described anew only when one of `inputs` is no longer the same object.
export const memo = (key, inputs, make) => ({ key, inputs, make });

const shown = new WeakMap(); // by DOM node: its description
const NOTHING = { attributes: {}, vars: {} };

function setAll(before, after, set) {
  for (const name in before) if (!(name in after)) set(name, null);
  for (const name in after) if (before[name] !== after[name]) set(name, after[name]);
}

// Returns `element`, or its replacement if it is missing or of another kind.
function update(element, item) {
  let old = element && shown.get(element);
  if (item.make) {
    if (old && old.inputs && item.inputs.every((input, i) => input === old.inputs[i])) return element;
    item = { ...item.make(), key: item.key, inputs: item.inputs };
  }
  if (!old || old.tag !== item.tag) {
    element = item.tag ? document.createElement(item.tag) : document.createTextNode("");
    old = NOTHING;
  }
  if (item.tag) {
    setAll(old.attributes, item.attributes, (name, value) => {
      if (isShown(value)) element.setAttribute(name, value);
      else element.removeAttribute(name);
    });
    setAll(old.vars, item.vars, (name, value) => element.style.setProperty(`--${name}`, value));
    patchChildren(element, item.children);
  } else if (old.text !== item.text) {
    element.data = item.text;
  }
  shown.set(element, item);
  return element;
}

function patchChildren(parent, items) {
  if (!parent.firstChild) {
    for (const item of items) parent.appendChild(update(null, item));
    return;
  }
  const keyed = new Map();
  const plain = [];
  for (let child = parent.firstChild; child; child = child.nextSibling) {
    const key = (shown.get(child) || NOTHING).key;
    if (key === undefined) plain.push(child);
    else keyed.set(key, child);
  }
  let nPlain = 0;
  const children = items.map((item) => {
    const old = item.key === undefined ? plain[nPlain++] : keyed.get(item.key);
    keyed.delete(item.key);
    return update(old, item);
  });
  // What has gone is removed first, so that what stays need not be moved.
  const kept = new Set(children);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, listOf(children));
  // An element that was moved, as in a list whose order changed, has lost the focus.
  if (focused !== document.activeElement && parent.contains(focused)) focused.focus({ preventScroll: true });
}
