// The warm pools.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, mib, percent, shortDigest } from "../format.js";
import { live } from "../live.js";
import { ask, button, card, empty, field, heading, meter, numberOf, table } from "../widgets.js";
import { resourcesOf, shapeFields, templateField } from "./sandboxes.js";

const PATH = "/admin/api/v1/pools";

const slotsField = (value) =>
  field("Slots on each worker", "slots", {
    type: "number",
    min: 0,
    max: 1000,
    value,
    hint: "Leave it empty to follow demand.",
  });

async function addPool() {
  ask("Size a pool", [await templateField(), ...shapeFields(), slotsField(2)], "Set", (values) =>
    call("PUT", PATH, {
      template: values.template,
      runtime: values.runtime || null,
      slots: numberOf(values.slots),
      ...resourcesOf(values),
    }),
  );
}

function resize({ template, org_id, runtime, vcpu, memory_mib, disk_mib, slots }) {
  ask(`Size the pool of ${template}`, [slotsField(slots)], "Set", (values) =>
    call("PUT", PATH, {
      template,
      org_id,
      runtime,
      vcpu,
      memory_mib,
      disk_mib,
      slots: numberOf(values.slots),
    }),
  );
}

export function poolTable(signal, template) {
  const columns = {
    Template: (each) => [
      each.template ?? shortDigest(each.template_digest),
      h("small.muted", each.problem ?? `on ${each.worker}`),
    ],
    Shape: (each) => `${each.runtime}, ${each.vcpu} CPU, ${mib(each.memory_mib)}`,
    Ready: (each) => [
      `${each.ready} of ${each.wanted}`,
      each.wanted > 0 && Object.assign(meter(each.ready, each.wanted, "Ready slots"), { high: each.wanted }),
    ],
    "Sized by": (each) => (each.slots === null ? "demand" : "the operator"),
    Hits: (each) =>
      each.hits + each.misses
        ? `${percent(each.hits / (each.hits + each.misses))} of ${each.hits + each.misses}`
        : null,
    "Base snapshot": (each) => bytes(each.base_snapshot_bytes),
    "": (each) => each.template && button("Resize", () => resize(each)),
  };
  const load = async () =>
    (await get(PATH)).filter((each) => !template || each.template?.split(/[:@]/)[0] === template);
  const key = (each) =>
    [each.worker, each.template_digest, each.runtime, each.vcpu, each.memory_mib, each.disk_mib].join();
  return live(
    signal,
    load,
    (found) =>
      card(
        null,
        table(
          found,
          columns,
          empty("No pools", "One appears with the demand for it, or when you give it a size."),
          key,
        ),
      ),
    { every: 3 },
  );
}

export const pools = (signal) => [
  heading(
    "Pools",
    "Instances that have started ahead of a create.",
    button("Size a pool", addPool, "primary"),
  ),
  poolTable(signal),
];
