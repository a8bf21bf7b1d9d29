// One sandbox: its heading, what it waits for, and its tabs.

import { get } from "../api.js";
import { fill, h, link } from "../dom.js";
import { capital, nameOf } from "../format.js";
import { live } from "../live.js";
import { commands } from "../sandbox/commands.js";
import { diff, files } from "../sandbox/files.js";
import { lifecycle, stateOf } from "../sandbox/lifecycle.js";
import { network } from "../sandbox/network.js";
import { ports } from "../sandbox/ports.js";
import { snapshots } from "../sandbox/snapshots.js";
import { summary } from "../sandbox/summary.js";
import { terminal } from "../sandbox/terminal.js";
import { timeline } from "../sandbox/timeline.js";
import { card, empty, heading, mono, tabs } from "../widgets.js";
import { pendingApprovals } from "./approvals.js";

const TABS = { summary, terminal, commands, files, diff, network, ports, snapshots, timeline };
// Looking at a sandbox must not wake it.
const NEED_IT_RUNNING = ["terminal", "files", "diff"];

export function sandbox(signal, id, wanted) {
  const tab = Object.hasOwn(TABS, wanted) ? wanted : "summary";
  const box = { id, path: `/v1/sandboxes/${id}`, latest: null };
  const [body, strip] = [h("div.stack"), tabs(`sandboxes/${id}`, Object.keys(TABS), tab)];
  let ending = new AbortController();
  let usable;

  function showTab(now) {
    if (usable === (usable = now)) return;
    ending.abort();
    ending = new AbortController();
    const resting = () =>
      card(null, empty("The sandbox is not running", `Its ${tab} can be opened once it is.`));
    fill(
      body,
      now === null ? null : now ? TABS[tab](AbortSignal.any([signal, ending.signal]), box) : resting(),
    );
    strip.hidden = now === null;
  }

  async function load() {
    try {
      return await get(box.path);
    } catch (error) {
      if ([400, 404].includes(error.status)) showTab(null);
      throw error;
    }
  }

  function render(found) {
    box.latest = found;
    showTab(found.state === "running" || !NEED_IT_RUNNING.includes(tab));
    const head = heading(nameOf(found), mono(found.id), lifecycle(found));
    head.querySelector("h1").append(" ", h("span", stateOf(found)));
    return [head, found.failure && h("div.problem", capital(found.failure.message))];
  }

  return [
    h("div.crumbs", link("sandboxes", "← Sandboxes")),
    live(signal, load, render),
    pendingApprovals(signal, id),
    strip,
    body,
  ];
}
