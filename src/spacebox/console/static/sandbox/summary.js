// What a sandbox is, and what it uses.

import { get } from "../api.js";
import { lines } from "../charts.js";
import { h, link } from "../dom.js";
import { ago, bytes, duration, milliseconds, percent, sandboxLink } from "../format.js";
import { live } from "../live.js";
import { card, empty, facts, mono, muted, padded } from "../widgets.js";

const PATHS = { pool: "from a warm pool", snapshot: "from a snapshot", cold: "by a cold boot" };

function charts({ samples, memory_limit_bytes: limit }) {
  if (!samples.length) return card(null, empty("No figures", "CPU and memory are measured while it runs."));
  const [times, last] = [samples.map((each) => each.time), samples.at(-1)];
  const chart = (label, now, key, tone, top, format) => {
    const series = [{ name: label, tone, values: samples.map((each) => each[key]) }];
    return card([h("h2", label), muted(now)], padded(lines({ label, times, series, top, format })));
  };
  return h(
    "div.columns",
    chart("CPU", `${percent(last.cpu_share)} of ${last.cpus}`, "cpu_share", "first", 1, percent),
    chart("Memory", `${bytes(last.memory_bytes)} of ${bytes(limit)}`, "memory_bytes", "second", limit, bytes),
  );
}

function details(sandbox) {
  const { template, start } = sandbox;
  const isNamed = template && !template.startsWith("snap_");
  const known = facts({
    Template: isNamed
      ? link(`templates/${template.split(/[:@]/)[0]}`, template)
      : (template ?? sandbox.image),
    Runtime: sandbox.runtime,
    Worker: sandbox.worker,
    Created: ago(sandbox.created_at),
    "Last start": start && `${milliseconds(start.milliseconds.total)}, ${PATHS[start.path]}`,
    "When idle": sandbox.idle_timeout && `${sandbox.idle_action} after ${duration(sandbox.idle_timeout)}`,
    Deadline: sandbox.deadline && ago(sandbox.deadline),
    "Forked from": sandbox.forked_from && sandboxLink(sandbox.forked_from),
    Volumes: sandbox.volume_mounts.map((each) => `${each.volume} at ${each.mount}`).join(", "),
    Metadata:
      Object.keys(sandbox.metadata).length > 0 &&
      Object.entries(sandbox.metadata).map(([key, value]) => h("div", mono(`${key}=${value}`))),
  });
  return card("Details", padded(known));
}

export const summary = (signal, box) => [
  live(signal, () => get(`${box.path}/usage`), charts, { every: 5 }),
  live(signal, () => box.latest, details),
];
