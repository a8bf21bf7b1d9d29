// A sandbox's state, and the buttons that change it.

import { perform } from "../api.js";
import { go } from "../dom.js";
import { capital, nameOf } from "../format.js";
import { badge, button, confirming } from "../widgets.js";

// The first of each is also in the list's rows.
const ACTIONS = {
  running: ["suspend", "pause", "stop", "kill"],
  paused: ["resume", "suspend", "stop", "kill"],
  suspended: ["wake", "boot", "stop"],
  stopped: ["start"],
  failed: ["recover", "boot"],
};
const CONSEQUENCES = {
  stop: "Its processes are asked to end. Its disk is kept.",
  kill: "Its processes are ended at once. Its disk is kept.",
  boot: "It starts anew on its disk, and its processes are lost.",
  recover: "It goes back to its last stored snapshot. All that came after that is lost.",
};

export const stateOf = (sandbox) => [
  badge(sandbox.state),
  sandbox.unreachable && [" ", badge("unreachable")],
];

export function lifecycle(sandbox, inRow) {
  const path = `/v1/sandboxes/${sandbox.id}`;
  const possible = sandbox.unreachable ? ["recover"] : (ACTIONS[sandbox.state] ?? []);
  const offered = possible
    .filter((each) => each !== "boot" || sandbox.runtime === "firecracker")
    .slice(0, inRow ? 1 : undefined);
  const control = (action) => {
    const [verb, work] = [capital(action), () => perform("POST", `${path}:${action}`)];
    return action in CONSEQUENCES
      ? confirming(verb, `${verb} ${nameOf(sandbox)}?`, CONSEQUENCES[action], work)
      : button(verb, work);
  };
  const remove = async () => (await perform("DELETE", path), inRow || go("sandboxes"));
  return [
    offered.map(control),
    confirming(
      "Delete",
      `Delete ${nameOf(sandbox)}?`,
      "Its files, processes and checkpoints go with it, for good.",
      remove,
    ),
  ];
}
