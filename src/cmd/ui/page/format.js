const formats = [0, 1].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

export const NONE = "–";
export const number = (value) => (value === undefined ? NONE : formats[Math.abs(value) < 100 ? 1 : 0].format(value));
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (value) => (value === undefined ? NONE : `${Math.round(value)}%`);
export const part = (amount, total) => (total > 0 ? Math.min(1, Math.max(0, amount / total)) : 0);
export const sum = (items, of) => items.reduce((total, item) => total + (of(item) || 0), 0);

export function memory(mib) {
  if (mib === undefined) return NONE;
  if (mib < 1024) return `${number(Math.round(mib))} MiB`;
  return mib < 1024 * 1024 ? `${number(mib / 1024)} GiB` : `${number(mib / 1024 / 1024)} TiB`;
}

// In the unit of a manifest.
export const mebibytes = (mib) => (mib === undefined ? NONE : `${Math.round(mib)} MiB`);

export function duration(seconds) {
  if (seconds === undefined) return NONE;
  if (seconds < 60) return "< 1 min";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} days`;
}

// A test of texts: true if each word of the search is in one of them.
export function matcher(search = "") {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    if (!words.length) return true;
    const text = texts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
}
