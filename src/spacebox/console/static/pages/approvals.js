// What sandboxes wait for, and what has been decided.

import { call, get, items } from "../api.js";
import { h } from "../dom.js";
import { ago, sandboxLink } from "../format.js";
import { live, liveList } from "../live.js";
import { actions, badge, button, card, empty, heading, mono, muted, table } from "../widgets.js";

const names = new Map();

export function subjectOf({ host, port, method, path, query }) {
  return method
    ? `${method} ${host}${port === 443 ? "" : `:${port}`}${path}${query ? `?${query}` : ""}`
    : `${host}:${port}`;
}

async function withNames(page) {
  const unknown = new Set(page.data.map((each) => each.sandbox_id).filter((id) => !names.has(id)));
  await Promise.all(
    [...unknown].map(async (id) => names.set(id, (await get(`/v1/sandboxes/${id}`).catch(() => ({}))).name)),
  );
  return page;
}

const sandboxOf = (approval) => sandboxLink(approval.sandbox_id, names.get(approval.sandbox_id));

function question(approval) {
  const decide = (label, verb, always, kind) =>
    button(
      label,
      async () => (
        await call("POST", `/v1/approvals/${approval.id}:${verb}`, { always }),
        `${verb === "allow" ? "Allowed" : "Denied"} ${approval.host}`
      ),
      kind,
    );
  return h(
    "section.question",
    { "data-key": approval.id, "aria-label": "Approval" },
    h(
      "div",
      h("p", sandboxOf(approval), approval.method ? " wants to send" : " wants to connect to"),
      h("p.mono.subject", subjectOf(approval)),
      muted(`Held by the rule ${approval.rule}. It is denied `, ago(approval.expires_at), "."),
    ),
    actions(
      decide("Allow once", "allow", false, "primary"),
      decide("Always allow", "allow", true),
      decide("Deny", "deny", false, "risky"),
      decide("Always deny", "deny", true, "risky"),
    ),
  );
}

export function pendingApprovals(signal, sandboxId, otherwise) {
  const load = () => items("/v1/approvals", { state: "pending", sandbox_id: sandboxId }).then(withNames);
  const element = live(
    signal,
    load,
    ({ data }) => (data.length ? data.toReversed().map(question) : otherwise?.()),
    { every: 1, steady: true },
  );
  element.classList.toggle("discreet", !otherwise);
  return element;
}

export function approvals(signal) {
  const columns = {
    Wanted: (each) => mono(subjectOf(each)),
    Sandbox: sandboxOf,
    Outcome: (each) => badge(each.state, each.state + (each.always ? " for good" : "")),
    By: (each) => each.decided_by,
    When: (each) => ago(each.ended_at),
  };
  const ended = (found) =>
    table(
      found.filter((each) => each.ended_at),
      columns,
      empty("No decisions in the last 7 days"),
    );
  const none = () =>
    card(
      null,
      empty(
        "Nothing is waiting",
        h(
          "p",
          "A sandbox asks when its policy says so, as with ",
          h("code", "spacebox create --ask example.org"),
          ".",
        ),
      ),
    );
  return [
    heading("Approvals", "A held connection or request goes on as soon as you allow it."),
    pendingApprovals(signal, null, none),
    card(
      "Decided",
      liveList(signal, (most) => items("/v1/approvals", {}, most).then(withNames), ended, { first: 25 }),
    ),
  ];
}
