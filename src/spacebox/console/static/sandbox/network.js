// A sandbox's policy, and what it has tried to reach.

import { get, items, perform } from "../api.js";
import { h } from "../dom.js";
import { at, bytes, words } from "../format.js";
import { entryOf, spell } from "../hosts.js";
import { live } from "../live.js";
import {
  ask,
  badge,
  button,
  card,
  empty,
  facts,
  field,
  filters,
  mono,
  muted,
  padded,
  table,
} from "../widgets.js";

const LATEST = 200;
const NAME = /^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;

/** What would let it through, if an entry can. */
function remedy({ host, address, port, reason }) {
  if (!["default_deny", "name_not_proved"].includes(reason) || !NAME.test(host ?? address ?? "")) return null;
  return `${reason === "name_not_proved" ? "tcp://" : ""}${host ?? address}${port ? `:${port}` : ""}`;
}

function policyCard(box, policy) {
  const { egress } = policy;
  const chips = (texts) =>
    texts?.length > 0 &&
    h(
      "div.chips",
      texts.map((text) => h("code", text)),
    );
  const decided = egress.decided?.map((each) =>
    [each.decision, each.method, `${each.host}:${each.port}${each.path ?? ""}`].filter(Boolean).join(" "),
  );
  const save = ({ text }) =>
    perform("PATCH", box.path, { network_policy: { mode: "set", policy: JSON.parse(text) } });
  const edit = () =>
    ask(
      "Replace the policy",
      [field("In JSON", "text", { rows: 16, value: JSON.stringify(policy, null, 2) })],
      "Replace",
      save,
    );
  const known = facts({
    "By default": badge(egress.default_action),
    Allowed: chips([...egress.allow.map(spell), ...(egress.allow_packages ? ["package indexes"] : [])]),
    "Asked about": chips(egress.ask?.map(spell)),
    Denied: chips(egress.deny.map(spell)),
    "Decided for good": chips(decided),
    "Secrets go to": chips(policy.network_credential_rules?.map((each) => each.destination.exact_host)),
    "TLS interception": policy.tls_interception,
  });
  return card([h("h2", "Policy"), button("Edit", edit)], padded(known));
}

function logTable(box, policy, found) {
  const allowed = new Set(policy.egress.allow.map(spell));
  const allow = async (text) => (
    await perform("POST", `${box.path}/network-policy:allow`, { allow: [entryOf(text)] }),
    `Allowed ${text}`
  );
  const offer = (text) =>
    text &&
    (allowed.has(text)
      ? muted("Allowed now")
      : Object.assign(
          button("Allow", () => allow(text)),
          { ariaLabel: `Allow ${text}` },
        ));
  const columns = {
    Time: (each) => at(each.time),
    Decision: (each) => badge(each.decision),
    Destination: (each) => [
      mono(each.host ?? each.address, each.port && `:${each.port}`),
      each.method && h("small.muted.mono", `${each.method} ${each.path} ${each.status ?? ""}`),
    ],
    Kind: (each) => words(each.kind),
    Reason: (each) => [words(each.reason), each.error && h("small.muted", each.error)],
    Traffic: (each) =>
      each.bytes_sent || each.bytes_received
        ? muted(`↑ ${bytes(each.bytes_sent)} ↓ ${bytes(each.bytes_received)}`)
        : null,
    "": (each) => offer(remedy(each)),
  };
  return table(
    found,
    columns,
    empty("Nothing on record", "Each look-up and connection of the sandbox's shows here."),
    (each) => each.sequence,
  );
}

export function network(signal, box) {
  const [values, controls] = filters([
    "decision",
    "Decision",
    { "": "All traffic", deny: "Denied", allow: "Allowed" },
  ]);
  const [policy, path] = [() => get(`${box.path}/network-policy`), `${box.path}/egress-events`];

  async function log() {
    const { last_sequence: last } = await get(path, { limit: 1 });
    const after = Math.max(0, last - (values.decision ? 5 : 1) * LATEST);
    return [
      await policy(),
      (await items(path, { after, decision: values.decision })).data.slice(-LATEST).reverse(),
    ];
  }

  return [
    live(signal, policy, (found) => policyCard(box, found)),
    card(
      [h("h2", "Latest egress"), controls],
      live(signal, log, (found) => logTable(box, ...found), { steady: true }),
    ),
  ];
}
