// Templates, and one template with its releases.

import { call, get, items, session } from "../api.js";
import { go, h, link } from "../dom.js";
import { ago, bytes, mib, shortDigest } from "../format.js";
import { live, liveList } from "../live.js";
import {
  ask,
  badge,
  button,
  card,
  confirming,
  empty,
  facts,
  field,
  filters,
  heading,
  mono,
  padded,
  table,
  tabs,
} from "../widgets.js";
import { buildList, startBuild } from "./builds.js";
import { poolTable } from "./pools.js";
import { createSandbox, sandboxTable } from "./sandboxes.js";

const releasesOf = (template) => [
  ...new Map(template.variants.map((each) => [each.content_hash, each])).values(),
];
const latestOf = (template) => template.variants.find((each) => each.tags.includes("latest"));
const mayChange = (template) => !template.system || session.user.operator;

export function templates(signal) {
  const [values, controls] = filters(
    ["search", "Search by name"],
    ["kind", "Owner", { "": "Any owner", system: "The system", own: "This organization" }],
  );
  const fits = (each) =>
    each.name.includes(values.search?.toLowerCase() ?? "") &&
    (!values.kind || each.system === (values.kind === "system"));
  const columns = {
    Template: (each) => [
      link(`templates/${each.name}`, each.name),
      " ",
      each.system && badge("system"),
      h("small.muted", each.description),
    ],
    Releases: (each) => releasesOf(each).length,
    Size: (each) => bytes(latestOf(each)?.artifact_size_bytes),
    Updated: (each) => ago(each.updated_at),
    "": (each) => button("Create sandbox", () => createSandbox(each.name)),
  };
  const load = async () => (await items("/v1/templates")).data.filter(fits);
  const render = (found) =>
    card(
      null,
      table(found, columns, empty("No template matches"), (each) => each.name),
    );
  return [
    heading("Templates", "What a sandbox starts from.", button("Build a template", startBuild, "primary")),
    controls,
    live(signal, load, render, { every: 5 }),
    buildList(signal),
  ];
}

function releases(template) {
  const tagPath = (tag) =>
    `/v1/templates/${template.name}/tags/${encodeURIComponent(tag.trim())}?system=${template.system}`;
  const hint = "A tag that another release has is moved.";
  const addTag = (each) =>
    ask("Tag the release", [field("Tag", "tag", { required: true, hint })], "Tag", ({ tag }) =>
      call("PUT", tagPath(tag), { release: each.content_hash }),
    );
  const dropTag = (each) =>
    ask(
      "Remove a tag",
      [field("Tag", "tag", { choices: Object.fromEntries(each.tags.map((tag) => [tag, tag])) })],
      "Remove",
      ({ tag }) => call("DELETE", tagPath(tag)),
      "danger",
    );
  const columns = {
    Release: (each) => mono(shortDigest(each.content_hash)),
    Tags: (each) =>
      each.tags.length
        ? h(
            "div.chips",
            each.tags.map((tag) => h("code", tag)),
          )
        : null,
    Size: (each) => bytes(each.artifact_size_bytes),
    "Base snapshot": (each) => bytes(each.base_snapshot_size_bytes),
    Built: (each) => ago(each.built_at),
    "": (each) =>
      mayChange(template) && [
        button("Tag", () => addTag(each)),
        each.tags.length > 0 && button("Untag", () => dropTag(each), "risky"),
      ],
  };
  const { vcpu, memory_mib, disk_mib } = latestOf(template)?.resources ?? {};
  const defaults = facts({
    Owner: template.system ? "The system" : session.org.name,
    Runtimes: [...new Set(template.variants.map((each) => each.runtime))].join(", "),
    Size:
      [vcpu && `${vcpu} CPUs`, memory_mib && mib(memory_mib), disk_mib && `${mib(disk_mib)} of disk`]
        .filter(Boolean)
        .join(", ") || "The server's default",
    "When idle": template.auto_lifecycle
      ? template.auto_lifecycle.stages?.map((each) => `${each.action} after ${each.at}`).join(", ") ||
        "Nothing"
      : "The server's default",
  });
  return [
    card("Defaults", padded(defaults)),
    card(
      "Releases",
      table(releasesOf(template), columns, empty("No releases"), (each) => each.content_hash),
    ),
  ];
}

export function template(signal, name, wanted) {
  const load = () => get(`/v1/templates/${name}`);
  const itsSandboxes = (found) => card(null, sandboxTable(found, empty("No sandbox comes from it")));
  const parts = {
    releases: () => live(signal, load, releases, { every: 5 }),
    builds: () => buildList(signal, name),
    sandboxes: () =>
      liveList(signal, (most) => items("/v1/sandboxes", { template: name }, most), itsSandboxes, {
        steady: true,
      }),
    ...(session.user.operator && { pools: () => poolTable(signal, name) }),
  };
  const tab = Object.hasOwn(parts, wanted) ? wanted : "releases";
  const remove = async (found) => (
    await call("DELETE", `/v1/templates/${name}?system=${found.system}`),
    go("templates")
  );
  const head = (found) =>
    heading(
      found.name,
      found.description,
      !found.system && button("Build anew", () => startBuild(name)),
      mayChange(found) &&
        confirming("Delete", `Delete ${name}?`, "Its sandboxes and snapshots keep their release.", () =>
          remove(found),
        ),
      button("Create sandbox", () => createSandbox(name), "primary"),
    );
  return [
    h("div.crumbs", link("templates", "← Templates")),
    live(signal, load, head, { every: 0 }),
    tabs(`templates/${name}`, Object.keys(parts), tab),
    parts[tab](),
  ];
}
