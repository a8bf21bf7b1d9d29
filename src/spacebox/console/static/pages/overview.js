// Capacity, start times and pool hits.

import { get, session } from "../api.js";
import { lines, stackedBars } from "../charts.js";
import { h, link } from "../dom.js";
import { mib, milliseconds, percent } from "../format.js";
import { live } from "../live.js";
import { button, card, copyable, empty, filters, heading, meter, muted, padded } from "../widgets.js";
import { createSandbox } from "./sandboxes.js";

const SHELL = `spacebox create --name first
spacebox exec first -- python3 -c 'print(6 * 7)'`;
const PYTHON = `from spacebox import Sandbox

box = Sandbox.create(name="first")
print(box.run("python3 -c 'print(6 * 7)'").stdout)`;
const WINDOWS = { "1h": "Last hour", "24h": "Last day", "7d": "Last week" };

const total = (starts) => starts.pool + starts.snapshot + starts.cold;
const figure = (name, value, remark) => h("div.card.figure", muted(name), h("strong", value), muted(remark));

function firstSteps() {
  const ways = h(
    "div.columns",
    h("div.stack", h("h3", "In a terminal"), copyable(SHELL)),
    h("div.stack", h("h3", "In Python"), copyable(PYTHON)),
  );
  const remark = h(
    "p.muted",
    "On another machine, run ",
    h("code", `spacebox login ${location.origin}`),
    " first.",
  );
  return card(
    [h("h2", "Make your first sandbox"), button("Create one here", createSandbox, "primary")],
    padded(ways, remark),
  );
}

function figures({ sandboxes, starts }, pending) {
  const count = total(starts);
  return h(
    "div.figures",
    figure(
      "Running",
      link("sandboxes?state=running", sandboxes.running ?? 0),
      `${sandboxes.paused ?? 0} paused, ${sandboxes.suspended ?? 0} suspended`,
    ),
    figure(
      "Median start",
      milliseconds(starts.median_ms),
      count ? `95% within ${milliseconds(starts.p95_ms)}` : "No create yet",
    ),
    figure("Pool hits", count ? percent(starts.pool / count) : "–", `${starts.pool} of ${count} creates`),
    figure("Approvals", link("approvals", pending), "waiting for a person"),
  );
}

function charts({ periods, starts, complete }) {
  const times = periods.map((each) => each.since);
  const series = (name, tone, key) => ({ name, tone, values: periods.map((each) => each[key]) });
  const either = (chart) =>
    total(starts)
      ? padded(chart, !complete && muted("Of the latest 5,000 creates."))
      : empty("No creates in this time");
  const lengths = [series("95th percentile", "second", "p95_ms"), series("Median", "first", "median_ms")];
  const paths = [
    series("Warm pool", "first", "pool"),
    series("Snapshot", "second", "snapshot"),
    series("Cold boot", "third", "cold"),
  ];
  return h(
    "div.columns",
    card(
      "Start times",
      either(lines({ label: "Start times", times, series: lengths, format: milliseconds })),
    ),
    card(
      "Pool hits",
      either(stackedBars({ label: "Creates by path", times, series: paths, format: String })),
    ),
  );
}

function capacity({ quotas, usage }, workers) {
  const bar = (name, used, most, format) =>
    h(
      "div.gauge",
      h("span", name),
      muted(format(used), most == null ? ", no quota" : ` of ${format(most)}`),
      most != null && meter(used, most, name),
    );
  const hosts = workers.filter((each) => each.reachable);
  const sum = (key) => hosts.reduce((all, each) => all + each[key], 0);
  const names = {
    memory_mib: "Memory",
    snapshot_mib: "Snapshots",
    template_mib: "Templates",
    volume_mib: "Volumes",
  };
  const own = [
    bar("Sandboxes", usage.sandboxes, quotas.sandboxes, String),
    Object.entries(names).map(([key, name]) => bar(name, usage[key], quotas[key], mib)),
  ];
  const fleet =
    hosts.length > 0 &&
    bar(
      `Memory promised on ${hosts.length === 1 ? "the worker" : `${hosts.length} workers`}`,
      sum("promised_mib"),
      sum("most_mib"),
      mib,
    );
  return card("Capacity", padded(fleet, h("div.gauges", own)));
}

export function overview(signal) {
  const [values, controls] = filters(["window", "Period", WINDOWS]);
  const load = () =>
    Promise.all([
      get("/v1/overview", { window: values.window }),
      get("/v1/quotas"),
      session.user.operator ? get("/admin/api/v1/workers") : [],
      get("/v1/approvals", { state: "pending", limit: 1000 }).then((page) => page.data.length),
    ]);
  const render = ([summary, quotas, workers, pending]) => [
    !Object.keys(summary.sandboxes).length && firstSteps(),
    figures(summary, pending),
    charts(summary),
    capacity(quotas, workers),
  ];
  return [heading("Overview", null, controls), live(signal, load, render, { every: 5 })];
}
