// A sandbox's checkpoints and forks.

import { Refusal, call, items, perform } from "../api.js";
import { h } from "../dom.js";
import { ago, bytes, shortId } from "../format.js";
import { live } from "../live.js";
import { sandboxTable } from "../pages/sandboxes.js";
import { ask, button, card, check, confirming, empty, field, mono, table } from "../widgets.js";

export function snapshots(signal, box) {
  const checkpoint = () =>
    ask(
      "Take a checkpoint",
      [
        field("Label", "label", { placeholder: "Optional" }),
        check("Keep it when the sandbox is deleted", "keep"),
      ],
      "Take it",
      ({ label, keep }) =>
        perform("POST", `${box.path}:checkpoint`, { label: label.trim() || null, keep: Boolean(keep) }),
    );
  const fork = () =>
    ask(
      "Fork the sandbox",
      [field("Copies", "count", { type: "number", min: 1, max: 100, value: 1, required: true })],
      "Fork",
      async ({ count }) => {
        const failed = (await perform("POST", `${box.path}:fork`, { count: Number(count) })).results.filter(
          (each) => each.error,
        );
        if (failed.length)
          throw new Refusal(`${failed.length} of ${count} did not start: ${failed[0].error.message}`);
      },
    );
  const name = (each) => each.label ?? shortId(each.id);
  const columns = {
    Checkpoint: (each) => each.label ?? mono(name(each)),
    Holds: (each) => (each.snapshot_type === "full" ? "memory and disk" : "disk"),
    Size: (each) => bytes(each.size_bytes),
    Taken: (each) => ago(each.created_at),
    "": (each) => [
      confirming(
        "Roll back",
        `Roll back to ${name(each)}?`,
        "All that the sandbox has done since then is lost.",
        () => perform("POST", `${box.path}:rollback`, { snapshot_name: each.id, auto_restart: true }),
      ),
      confirming("Delete", `Delete ${name(each)}?`, "The sandbox itself stays as it is.", () =>
        call("DELETE", `/v1/snapshots/${each.id}`),
      ),
    ],
  };
  const saved = ({ data }) =>
    table(
      data,
      columns,
      empty("No checkpoints", "A checkpoint saves memory, processes and disk, to roll back to."),
    );
  const forks = ({ data }) =>
    sandboxTable(
      data.filter((each) => each.forked_from === box.id),
      empty("No forks", "A fork is a running copy."),
    );
  return [
    card(
      [h("h2", "Checkpoints"), button("Take a checkpoint", checkpoint, "primary")],
      live(signal, () => items(`${box.path}/snapshots`), saved),
    ),
    card(
      [h("h2", "Forks"), button("Fork", fork)],
      live(signal, () => items("/v1/sandboxes", { search: box.id, since: box.latest.created_at }), forks, {
        steady: true,
      }),
    ),
  ];
}
