// The list of sandboxes, and the form that makes one.

import { items, perform } from "../api.js";
import { go, h } from "../dom.js";
import { ago, capital, sandboxLink, shortId } from "../format.js";
import { entriesOf } from "../hosts.js";
import { liveList } from "../live.js";
import { lifecycle, stateOf } from "../sandbox/lifecycle.js";
import {
  AGES,
  ask,
  button,
  card,
  check,
  empty,
  field,
  filters,
  heading,
  mono,
  numberOf,
  sinceOf,
  table,
} from "../widgets.js";

const STATES = ["running", "paused", "suspended", "stopped", "failed"];
const RUNTIMES = { "": "The best that there is", firecracker: "Firecracker", gvisor: "gVisor" };

function policyOf(values) {
  const [allow, asked] = [entriesOf(values.allow), entriesOf(values.ask)];
  if (!(allow.length || asked.length || values.internet || values.packages)) return null;
  return {
    egress: {
      default_action: values.internet ? "allow" : "deny",
      allow,
      ask: asked,
      allow_packages: Boolean(values.packages),
    },
  };
}

export function shapeFields() {
  const number = (label, name) => field(label, name, { type: "number", min: 1, placeholder: "Default" });
  return [
    h(
      "div.row",
      number("CPUs", "vcpu"),
      number("Memory, MiB", "memory_mib"),
      number("Disk, MiB", "disk_mib"),
    ),
    field("Runtime", "runtime", { choices: RUNTIMES }),
  ];
}

export const resourcesOf = (values) =>
  Object.fromEntries(["vcpu", "memory_mib", "disk_mib"].map((name) => [name, numberOf(values[name])]));

export async function templateField(chosen = "seed") {
  const names = (await items("/v1/templates")).data.map((each) => each.name);
  return field("Template", "template", {
    choices: Object.fromEntries(names.map((name) => [name, name])),
    value: chosen,
  });
}

export async function createSandbox(template) {
  const fields = [
    h("div.row", field("Name", "name", { placeholder: "Optional" }), await templateField(template)),
    ...shapeFields(),
    field("Allow these hosts", "allow", { placeholder: "example.org, *.example.com:443" }),
    field("Ask before these", "ask", { hint: "With no choice on the network, the template's policy holds." }),
    h("div.row", check("Package indexes", "packages"), check("The whole internet", "internet")),
  ];
  ask("Create a sandbox", fields, "Create", async (values) => {
    const request = {
      name: values.name.trim() || null,
      template: values.template,
      runtime: values.runtime || null,
    };
    const made = await perform("POST", "/v1/sandboxes", {
      ...request,
      resources: resourcesOf(values),
      network_policy: policyOf(values),
    });
    go(`sandboxes/${made.sandbox_id}`);
  });
}

export function sandboxTable(found, otherwise) {
  const columns = {
    Sandbox: (each) => [
      sandboxLink(each.id, each.name),
      each.name && h("small.muted", mono(shortId(each.id))),
    ],
    State: stateOf,
    Template: (each) => (each.template ?? each.image)?.replace(/:latest$/, ""),
    Runtime: (each) => each.runtime,
    Created: (each) => ago(each.created_at),
    "": (each) => lifecycle(each, true),
  };
  return table(found, columns, otherwise);
}

export function sandboxes(signal) {
  const states = { "": "Any state", ...Object.fromEntries(STATES.map((each) => [each, capital(each)])) };
  const [values, controls] = filters(
    ["search", "Search by name, id or template"],
    ["state", "State", states],
    ["age", "Created", AGES],
  );
  const load = async (most) => ({
    ...(await items(
      "/v1/sandboxes",
      { search: values.search, state: values.state, since: sinceOf(values.age) },
      most,
    )),
    values,
  });
  const none = () =>
    Object.values(values).some(Boolean)
      ? empty("No sandbox matches", "Try other words, or fewer filters.")
      : empty("No sandboxes yet", "A sandbox is a disposable Linux machine.");
  const render = (found) => card(null, sandboxTable(found, none()));
  return [
    heading("Sandboxes", null, button("Create sandbox", createSandbox, "primary")),
    controls,
    liveList(signal, load, render, { steady: true }),
  ];
}
