// All that the user has chosen is in the address: #/VIEW?NAME=VALUE&...

export function readAddress(hash = location.hash) {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "map" };
}

// Most values are names, of which a large map has thousands, and which need no escapes.
const encode = (text) => (/^[\w./:-]*$/.test(text) ? text : encodeURIComponent(text.toWellFormed()));

export function href({ view, ...choices }) {
  let query = "";
  for (const [name, value] of Object.entries(choices)) {
    if (value) query += `${query ? "&" : "?"}${encode(name)}=${encode(String(value))}`;
  }
  return `#/${view}${query}`;
}

// The choices that open the panel of details.
export const CLOSED = { node: null, card: null, pod: null };

export const podId = (item) => `${item.namespace}/${item.pod}`;
