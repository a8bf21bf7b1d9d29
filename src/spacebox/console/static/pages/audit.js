// Who did what.

import { download, items, query } from "../api.js";
import { h } from "../dom.js";
import { at, capital, sandboxLink, shell, words } from "../format.js";
import { liveList } from "../live.js";
import { AGES, badge, button, card, empty, filters, heading, sinceOf, table } from "../widgets.js";

const PATH = "/v1/audit-events";
const COMMON =
  "logIn createSandbox deleteSandbox updateSandbox createCommand runCode allowApproval denyApproval createApiKey revokeApiKey createCredentialReference";
const ACTIONS = {
  "": "Any action",
  ...Object.fromEntries(COMMON.split(" ").map((each) => [each, capital(words(each))])),
};
const KINDS = { system: "spacebox", visitor: "Not logged in", token: "A sandbox's token" };

const howOf = (actor) => actor.credential_name ?? KINDS[actor.kind];

export function actorOf({ actor }) {
  const how = howOf(actor);
  return actor.email && how ? `${actor.email} (${how})` : (actor.email ?? how);
}

function spelled([name, value]) {
  try {
    return name === "command" ? shell(JSON.parse(value)) : `${name}=${value}`;
  } catch {
    return value; // it has been cut
  }
}

export function detailsOf({ details }) {
  const text = Object.entries(details)
    .filter(([name]) => !name.endsWith("_id"))
    .map(spelled)
    .join("  ");
  if (text.length <= 160 && !text.includes("\n")) return text ? h("span.mono.details", text) : null;
  return h("details.details", h("summary.mono", `${text.slice(0, 120).split("\n")[0]}…`), h("pre", text));
}

export function audit(signal) {
  const [values, controls] = filters(["action", "Action", ACTIONS], ["age", "Time", AGES]);
  const wanted = () => ({ action: values.action, since: sinceOf(values.age) });
  const columns = {
    Time: (each) => at(each.time),
    Who: ({ actor, address }) => [
      actor.email ?? howOf(actor),
      h("small.muted", [actor.email && howOf(actor), address].filter(Boolean).join(" · ")),
    ],
    Action: (each) => [capital(words(each.action)), " ", each.status && badge("failed", each.status)],
    Sandbox: (each) => each.sandbox_id && sandboxLink(each.sandbox_id),
    Details: detailsOf,
  };
  const render = (found) => card(null, table(found, columns, empty("No entries match")));
  const save = button("Export", () => download(`${PATH}:export${query(wanted())}`, "audit.jsonl"));
  return [
    heading("Audit log", "It is kept outside the sandboxes, and cannot be changed.", save),
    controls,
    liveList(signal, (most) => items(PATH, wanted(), most), render, { every: 10, steady: true }),
  ];
}
