// Secrets, which can be written and never read.

import { call, items } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { live } from "../live.js";
import { ask, button, card, confirming, empty, field, heading, mono, table } from "../widgets.js";

const PATH = "/v1/credential-references";

const valueField = () =>
  field("Value", "value", {
    type: "password",
    required: true,
    autocomplete: "new-password",
    hint: "It can never be read back.",
  });

function add() {
  const request_id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  ask(
    "Add a secret",
    [field("Name", "name", { required: true, placeholder: "GITHUB_TOKEN" }), valueField()],
    "Add",
    ({ name, value }) =>
      call("POST", PATH, { request_id, provider: "local", name: name.trim(), value: value.trim() }),
  );
}

function controls({ credential_reference_id: id, name }) {
  const replace = () =>
    ask(`Replace ${name}`, [valueField()], "Replace", ({ value }) =>
      call("PUT", `${PATH}/${id}`, { value: value.trim() }),
    );
  return [
    button("Replace", replace),
    confirming("Delete", `Delete ${name}?`, "No sandbox's policy may be using it.", () =>
      call("DELETE", `${PATH}/${id}`),
    ),
  ];
}

export function secrets(signal) {
  const columns = {
    Name: (each) => mono(each.name),
    "Kept by": (each) => (each.provider === "local" ? "this organization" : "the operator"),
    "May go to": (each) => each.hosts?.join(", ") ?? "the hosts that a policy names",
    Updated: (each) => ago(each.updated_at),
    "": (each) => each.provider === "local" && controls(each),
  };
  const none = () =>
    empty(
      "No secrets",
      h("p", "Add one, and give a sandbox its use with ", h("code", "--secret NAME@HOST"), "."),
    );
  const render = ({ data }) =>
    card(
      null,
      table(data, columns, none(), (each) => each.credential_reference_id),
    );
  return [
    heading(
      "Secrets",
      "The gateway adds them to a sandbox's requests. The sandbox never has them.",
      button("Add a secret", add, "primary"),
    ),
    live(signal, () => items(PATH), render, { every: 10 }),
  ];
}
