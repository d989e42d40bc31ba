// The page's copy of `kerf status`, and the reports that it asks for one at a time.
// Nothing is asked for while the page is hidden.

const SILENCE_MS = 12000; // the server answers within 5 s, even with nothing new
const RETRY_MS = 1000;
const ERROR_MS = 4000;
const LOOKUP_MS = 60000;

// `parts` has the status's lists other than nodes, and `about` and `lost`.
export const cluster = { nodes: null, parts: {}, heardAt: null, isServerLost: false };

const byName = new Map();
const lookups = new Map();
let onChange;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function get(path, query, timeout) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(timeout) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function apply({ nodes, parts }) {
  for (const node of nodes) byName.set(node.name, node);
  Object.assign(cluster.parts, parts);
  if (parts.names) {
    const names = new Set(parts.names);
    for (const name of byName.keys()) if (!names.has(name)) byName.delete(name);
  }
  if (parts.names || nodes.length) cluster.nodes = cluster.parts.names.map((name) => byName.get(name));
}

// `openNode` gives the node whose containers are on screen, which is measured more often.
export async function follow(changed, openNode) {
  onChange = changed;
  for (let run = 0, since = 0; ; ) {
    while (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    try {
      const changes = await get("status", { run, since, node: openNode() || "" }, SILENCE_MS);
      ({ run, version: since } = changes);
      apply(changes);
      cluster.heardAt = Date.now();
      cluster.isServerLost = false;
    } catch (error) {
      cluster.isServerLost = true;
    }
    onChange();
    if (cluster.isServerLost) await sleep(RETRY_MS);
  }
}

export const nodeNamed = (name) => byName.get(name);

// The last answer as {report, error}, with neither at first. It is asked for again in the background
// when it is older than `maxAge`, or when `cause` has changed. An error keeps the last report.
export function lookup(path, query, maxAge, cause) {
  const key = JSON.stringify([path, query]);
  const entry = lookups.get(key) || { at: -Infinity };
  lookups.delete(key);
  lookups.set(key, entry);
  if (lookups.size > 32) lookups.delete(lookups.keys().next().value);
  const isDue = entry.cause !== cause || Date.now() - entry.at >= (entry.error ? ERROR_MS : maxAge);
  if (isDue && !entry.isAsking && !document.hidden && !cluster.isServerLost && !cluster.parts.lost) {
    Object.assign(entry, { isAsking: true, cause });
    get(path, query, LOOKUP_MS)
      .catch((error) => ({ error: error.message }))
      .then((answer) => {
        Object.assign(entry, { isAsking: false, at: Date.now(), error: answer.error });
        if (!answer.error) entry.report = answer;
        onChange();
      });
  }
  return entry;
}
