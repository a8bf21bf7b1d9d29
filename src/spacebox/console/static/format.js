// Numbers, times and names, as people read them.

import { h, link } from "./dom.js";

export function bytes(count) {
  if (count == null) return "–";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  const figure = count / 1024 ** power;
  return `${+figure.toFixed(figure < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mib = (count) => bytes(count == null ? null : count * 1024 ** 2);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const milliseconds = (ms) =>
  ms == null ? "–" : ms < 1000 ? `${Math.round(ms)} ms` : `${+(ms / 1000).toFixed(1)} s`;
export const words = (name) =>
  name
    .replace(/^e2b\./, "E2B: ")
    .replace(/([a-z])([A-Z])/g, (_, a, b) => `${a} ${b.toLowerCase()}`)
    .replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const shortId = (id) => `${id.slice(0, id.indexOf("_") + 1)}…${id.slice(-8)}`;
export const shortDigest = (digest) => digest.replace("sha256:", "").slice(0, 12);
export const nameOf = (sandbox) => sandbox.name || shortId(sandbox.id);
export const sandboxLink = (id, name) => link(`sandboxes/${id}`, name || h("span.mono.whole", shortId(id)));
export const withoutEscapes = (text) =>
  text.replace(/\x1b(\[[0-9;?]{0,32}[A-Za-z]|\][^\x07\n]{0,256}\x07)|\r(?=\n)/g, "").replaceAll("\r", "\n");

export function shell(argv) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const isLine = argv.length === 3 && /^(\/bin\/)?(ba)?sh$/.test(argv[0]) && argv[1] === "-c";
  return isLine ? argv[2] : argv.map(quoted).join(" ");
}

const UNITS = Object.entries({ d: 86400, h: 3600, min: 60 });

// From the API's spelling, such as "21600s".
export function duration(text) {
  const seconds = parseFloat(text);
  const [unit, length] = UNITS.find(([, each]) => seconds % each === 0) ?? ["s", 1];
  return `${seconds / length} ${unit}`;
}

function relative(moment) {
  const seconds = Math.round((new Date(moment) - Date.now()) / 1000);
  const [unit, length] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? ["s", 1];
  const span = `${Math.floor(Math.abs(seconds) / length)} ${unit}`;
  return seconds > 0 ? `in ${span}` : seconds > -5 ? "just now" : `${span} ago`;
}

export const ago = (moment) =>
  moment
    ? h("time.ago", { datetime: moment, title: new Date(moment).toLocaleString() }, relative(moment))
    : "–";

export function clock(moment) {
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    hourCycle: "h23",
  });
}

export const at = (moment) => h("time", { datetime: moment }, clock(moment));

setInterval(() => {
  for (const each of document.querySelectorAll("time.ago")) {
    const text = relative(each.dateTime);
    if (each.textContent !== text) each.textContent = text;
  }
}, 1000);
