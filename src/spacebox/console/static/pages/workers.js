// The hosts that run sandboxes.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { mib } from "../format.js";
import { live } from "../live.js";
import { badge, button, card, confirming, empty, heading, meter, muted, reveal, table } from "../widgets.js";

const PATH = "/admin/api/v1/workers";
const isLocal = (worker) => worker.name === "local";

async function addWorker() {
  const { token } = await call("POST", `${PATH}:token`, {});
  reveal(
    "Add a worker",
    "Run this on the new host. The token is good once, for 15 minutes.",
    `SPACE_CONTROL_URL=${location.origin} \\\nSPACE_JOIN_TOKEN=${token} \\\nspacebox worker`,
  );
}

function controls(worker) {
  const [path, { name, mode }] = [`${PATH}/${worker.name}`, worker];
  const loss = worker.reachable
    ? "It has to be empty."
    : "Its sandboxes fail, and the snapshots and volumes that it alone has are lost.";
  return [
    mode === "open"
      ? button("Cordon", () => call("POST", `${path}:cordon`))
      : button("Uncordon", () => call("POST", `${path}:uncordon`)),
    mode !== "draining" &&
      confirming(
        "Drain",
        `Drain ${name}?`,
        "Its sandboxes move to other workers with their processes. Their connections to ports and to the outside are reset.",
        () => call("POST", `${path}:drain`),
      ),
    confirming("Remove", `Remove ${name}?`, loss, () => call("DELETE", `${path}?force=${!worker.reachable}`)),
  ];
}

export function workers(signal) {
  const columns = {
    Worker: (each) => [h("strong", each.name), h("small.muted", each.address)],
    State: (each) => badge(each.reachable ? each.mode : "unreachable"),
    Version: (each) => each.version,
    Runtimes: (each) => each.runtimes.join(", "),
    Sandboxes: (each) => each.sandboxes,
    "Memory promised": (each) => [
      `${mib(each.promised_mib)} of ${mib(each.most_mib)}`,
      meter(each.promised_mib, each.most_mib, "Memory promised"),
    ],
    "": (each) => !isLocal(each) && controls(each),
  };
  const render = (found) => [
    heading(
      "Workers",
      "The hosts that run sandboxes.",
      !found.some(isLocal) && button("Add a worker", addWorker, "primary"),
    ),
    card(
      null,
      table(found, columns, empty("No worker has joined yet"), (each) => each.name),
    ),
    found.some(isLocal) &&
      muted(
        "This server has its one worker. Cordon and drain are for a fleet, which ",
        h("code", "spacebox control"),
        " runs.",
      ),
  ];
  return live(signal, () => get(PATH), render);
}
