// All that the user has chosen is in the address: #/VIEW?NAME=VALUE&...

export function readAddress(hash = location.hash) {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "map" };
}

export function href({ view, ...choices }) {
  const query = new URLSearchParams(Object.entries(choices).filter(([, value]) => value));
  return `#/${view}?${query}`.replace(/\?$/, "").replace(/%2F/g, "/");
}

// The choices that open the panel of details.
export const CLOSED = { node: null, card: null, pod: null };

export const podId = (item) => `${item.namespace}/${item.pod}`;
