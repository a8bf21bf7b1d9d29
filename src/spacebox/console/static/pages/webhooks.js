// Webhooks, each with its latest messages.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { live } from "../live.js";
import {
  actions,
  ask,
  badge,
  button,
  card,
  check,
  confirming,
  empty,
  field,
  heading,
  mono,
  reveal,
  table,
} from "../widgets.js";

const PATH = "/v1/webhooks";
const EVENTS = {
  "approval.requested": "A sandbox asks for approval",
  "approval.ended": "An approval is decided, or lapses",
  "command.exited": "A command exits",
  "sandbox.changed": "A sandbox changes its state",
};
const COLUMNS = {
  Message: (each) => mono(each.type),
  State: (each) => badge(each.state),
  "Last answer": (each) => each.status ?? each.error,
  Attempts: (each) => [
    each.attempts,
    each.next_attempt_at && each.attempts > 0 && h("small.muted", "next ", ago(each.next_attempt_at)),
  ],
  Queued: (each) => ago(each.created_at),
};

function add() {
  const fields = [
    field("URL", "url", { type: "url", required: true, placeholder: "https://" }),
    ...Object.entries(EVENTS).map(([name, text]) => check(text, name, true)),
  ];
  ask("Add a webhook", fields, "Add", async (values) => {
    const { secret } = await call("POST", PATH, {
      url: values.url.trim(),
      events: Object.keys(EVENTS).filter((name) => values[name]),
    });
    reveal("Its signing secret", "Check each message's signature with it. It cannot be shown again.", secret);
  });
}

function show([webhook, deliveries]) {
  const path = `${PATH}/${webhook.id}`;
  const remove = confirming(
    "Delete",
    "Delete the webhook?",
    "The messages that it has yet to get are dropped.",
    () => call("DELETE", path),
  );
  const head = [
    h("div", h("h2.mono", webhook.url), h("small.muted", webhook.events.join(", "))),
    actions(
      button("Send a test", () => call("POST", `${path}:test`)),
      remove,
    ),
  ];
  return card(head, table(deliveries, COLUMNS, empty("No messages in the last 3 days")));
}

export function webhooks(signal) {
  const withLatest = async (each) => [each, (await get(`${PATH}/${each.id}/deliveries`, { limit: 8 })).data];
  const load = async () => Promise.all((await get(PATH)).data.map(withLatest));
  const render = (found) =>
    found.length
      ? found.map(show)
      : card(null, empty("No webhooks", "Add one to hear of approvals, exits and changes of state."));
  return [
    heading("Webhooks", "Signed messages to your own services.", button("Add a webhook", add, "primary")),
    live(signal, load, render),
  ];
}
