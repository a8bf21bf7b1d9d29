// Builds, and their logs as they are written.

import { call, events, get, items } from "../api.js";
import { go, h, link, sleep } from "../dom.js";
import { ago, capital, milliseconds, shortId } from "../format.js";
import { live, liveList, refresh } from "../live.js";
import { outputPane } from "../output.js";
import { ask, badge, button, card, empty, field, heading, mono, table } from "../widgets.js";

const stateOf = (each) => badge(each.state === "running" ? "building" : each.state);

export function startBuild(name) {
  const fields = [
    field("Template", "template", { value: name, required: true, placeholder: "NAME or NAME:TAG" }),
    field("Dockerfile", "dockerfile", {
      rows: 10,
      value: "FROM seed\nRUN ",
      required: true,
      hint: "To copy files in, use `spacebox template build`.",
    }),
  ];
  ask("Build a template", fields, "Build", async ({ template, dockerfile }) =>
    go(`builds/${(await call("POST", "/v1/builds", { template: template.trim(), dockerfile })).id}`),
  );
}

export function buildList(signal, template) {
  const columns = {
    Build: (each) => link(`builds/${each.id}`, mono(shortId(each.id))),
    Template: (each) => `${each.template}:${each.tags}`,
    State: stateOf,
    Took: (each) =>
      each.completed_at && milliseconds(new Date(each.completed_at) - new Date(each.created_at)),
    Started: (each) => ago(each.created_at),
  };
  const render = (found) => table(found, columns, empty("No builds in the last 30 days"));
  return card(
    "Builds",
    liveList(signal, (most) => items("/v1/builds", { template }, most), render, { first: 10 }),
  );
}

async function follow(signal, path, pane) {
  for (let shown = 0; !signal.aborted; await sleep(2, signal)) {
    let seen = 0;
    try {
      for await (const event of events(`${path}/logs`, signal)) {
        if (event.type === "end") return refresh();
        if (++seen > shown) (pane.add(event.text), (shown = seen));
      }
    } catch (error) {
      if (error.status >= 400 && error.status < 500) return;
    }
  }
}

export function build(signal, id) {
  const [path, pane] = [`/v1/builds/${id}`, outputPane("Build log")];
  function render(found) {
    const next = found.completed_at
      ? found.reference && link(`templates/${found.template}`, "Go to the template")
      : button("Cancel", () => call("POST", `${path}:cancel`), "risky");
    const head = heading(`Build of ${found.template}`, mono(found.id), next);
    head.querySelector("h1").append(" ", stateOf(found));
    return [head, found.error && h("div.problem", capital(found.error.message))];
  }
  follow(signal, path, pane);
  return [
    h("div.crumbs", link("templates", "← Templates")),
    live(signal, () => get(path), render),
    card("Log", pane.element),
  ];
}
