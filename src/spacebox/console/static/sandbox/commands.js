// A sandbox's commands, and the output of the one that is chosen.

import { events, fromBase64, items, request } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, shell, words } from "../format.js";
import { liveList, refresh } from "../live.js";
import { outputPane } from "../output.js";
import { actions, badge, button, card, empty, muted } from "../widgets.js";

function outcome({ exit }) {
  if (!exit) return badge("started");
  const text = exit.cause ?? (exit.status === "exited" ? `exit ${exit.code}` : exit.status);
  return badge(exit.code ? "failed" : "succeeded", words(text));
}

async function follow(signal, path, pane, ended) {
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  try {
    for await (const frame of events(`${path}/events`, signal)) {
      if (frame.data_base64)
        pane.add(decoders[frame.type].decode(fromBase64(frame.data_base64), { stream: true }), frame.type);
      if (frame.type === "resync_required")
        pane.add("The sandbox has not kept the earlier output.\n", "aside");
      if (frame.type === "error") pane.add(`\n${frame.message}`, "aside");
      if (frame.type === "process_exited") pane.add(`\nEnded with ${frame.exit_code}.`, "aside");
    }
  } catch (error) {
    if (!signal.aborted) pane.add(`\n${error.message}`, "aside");
  }
  if (!signal.aborted) ended();
}

export function commands(signal, box) {
  const detail = h("div", card(null, empty("Choose a command", "Its output shows here.")));
  let [chosen, leaving] = [null, new AbortController()];

  function choose({ id, process }) {
    leaving.abort();
    [chosen, leaving] = [id, new AbortController()];
    const [path, pane] = [`${box.path}/processes/${id}`, outputPane("Output")];
    const runs = box.latest.state === "running";
    const kill = runs && !process.exit && button("Kill", () => request("POST", `${path}:kill`), "risky");
    const where = [process.user && `as ${process.user}`, process.cwd && `in ${process.cwd}`]
      .filter(Boolean)
      .join(" ");
    fill(
      detail,
      card(
        [h("pre.command", { tabindex: 0 }, shell(process.command)), actions(muted(where), kill)],
        pane.element,
      ),
    );
    if (runs)
      follow(AbortSignal.any([signal, leaving.signal]), path, pane, () => (kill && kill.remove(), refresh()));
    else pane.add("The output is in the sandbox, which is not running.", "aside");
    refresh();
  }

  const entry = (session) =>
    h(
      "li",
      { "data-key": session.id },
      h(
        "button.entry",
        { "aria-pressed": String(session.id === chosen), onclick: () => choose(session) },
        h(
          "span.mono.line",
          session.kind === "terminal" ? "A terminal" : shell(session.process.command).slice(0, 300),
        ),
        h("span.actions", outcome(session.process), muted(ago(session.process.started_at))),
      ),
    );

  async function load(most) {
    const page = await items(`${box.path}/sessions`, {}, most);
    return { ...page, chosen, data: page.data.filter((each) => each.process?.started_at) };
  }

  function render(found) {
    detail.hidden = !found.length;
    return card(
      null,
      found.length
        ? h("ul.entries", found.map(entry))
        : empty("No commands", "Those of the last 24 hours are listed here."),
    );
  }

  return h("div.split", liveList(signal, load, render, { first: 50 }), detail);
}
