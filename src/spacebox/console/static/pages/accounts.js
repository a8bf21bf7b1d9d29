// Organizations, and the users and keys of one.

import { call, get, session } from "../api.js";
import { h, link } from "../dom.js";
import { ago, mib } from "../format.js";
import { live } from "../live.js";
import {
  ask,
  badge,
  button,
  card,
  check,
  confirming,
  empty,
  field,
  heading,
  numberOf,
  reveal,
  table,
} from "../widgets.js";

const ORGS = "/admin/api/v1/orgs";
const ROLES = { member: "Member", organization_admin: "Admin" };
const SURFACES = { native: "spacebox's API", ecw: "E2B's API" };
const LIFETIMES = { "": "Never", "24h": "In a day", "720h": "In 30 days", "8760h": "In a year" };
const OVERLAPS = { "1h": "An hour", "24h": "A day", "168h": "A week", "0s": "Not at all" };
const QUOTAS = {
  sandboxes: "Sandboxes",
  memory_mib: "Memory, MiB",
  snapshot_mib: "Snapshots, MiB",
  template_mib: "Templates, MiB",
  volume_mib: "Volumes, MiB",
};

/** The operator may be looking at another organization than their own. */
function listing(signal, title, about, collection, adder, render) {
  const path = `${ORGS}/${encodeURIComponent(new URLSearchParams(location.search).get("org") ?? session.org.id)}`;
  const show = ([org, found]) => [
    heading(org.id === session.org.id ? title : `${title} of ${org.name}`, about, adder(path)),
    card(null, render(found, `${path}/${collection}`)),
  ];
  return live(signal, () => Promise.all([get(path), get(`${path}/${collection}`)]), show, { every: 10 });
}

const passwordField = (hint) =>
  field("Password", "password", { type: "password", minlength: 8, autocomplete: "new-password", hint });

export function users(signal) {
  const add = (path) =>
    ask(
      "Add a user",
      [
        field("Email", "email", { required: true }),
        field("Role", "role", { choices: ROLES }),
        passwordField("Without one they cannot log in, and only have keys."),
      ],
      "Add",
      (values) => call("POST", `${path}/users`, { ...values, password: values.password || null }),
    );
  const change = (path, user) =>
    ask(
      `Change ${user.email}`,
      [
        field("Role", "role", { choices: ROLES, value: user.role }),
        passwordField("Leave it empty to keep theirs."),
      ],
      "Save",
      (values) => call("PATCH", path, { ...values, password: values.password || null }),
    );
  const render = (found, path) => {
    const columns = {
      Email: (each) => [each.email, " ", each.operator && badge("operator")],
      Role: (each) => ROLES[each.role],
      Added: (each) => ago(each.created_at),
      "": (each) =>
        !each.operator && [
          button("Change", () => change(`${path}/${each.id}`, each)),
          confirming("Delete", `Delete ${each.email}?`, "Their logins and keys end at once.", () =>
            call("DELETE", `${path}/${each.id}`),
          ),
        ],
    };
    return table(found, columns, empty("No users"));
  };
  return listing(
    signal,
    "Users",
    "Admins also manage users, keys and webhooks, and read the audit log.",
    "users",
    (path) => button("Add a user", () => add(path), "primary"),
    render,
  );
}

export function keys(signal) {
  async function add(path) {
    const choices = Object.fromEntries((await get(`${path}/users`)).map((each) => [each.id, each.email]));
    const fields = [
      field("Name", "name", { required: true }),
      field("Acts as", "user_id", { choices, value: session.user.id, required: true }),
      field("Expires", "expires_in", { choices: LIFETIMES }),
      ...Object.entries(SURFACES).map(([name, text]) => check(text, name, true)),
    ];
    ask("Create a key", fields, "Create", async ({ name, user_id, expires_in, ...chosen }) => {
      const body = { name, user_id, expires_in: expires_in || null, allowed_surfaces: Object.keys(chosen) };
      showNew(await call("POST", `${path}/api-keys`, body));
    });
  }
  const showNew = ({ secret }) => reveal("The new key", "Copy it now. It cannot be shown again.", secret);
  const rotate = (path, key) =>
    ask(
      `Rotate ${key.name}`,
      [field("The old key stays good for", "overlap", { choices: OVERLAPS, value: "24h" })],
      "Rotate",
      async (values) => showNew(await call("POST", `${path}/${key.id}:rotate`, values)),
    );
  const render = (found, path) => {
    const columns = {
      Name: (each) => [h("strong", each.name), " ", each.successor_id && badge("rotated")],
      "Acts as": (each) => each.created_by_email,
      Opens: (each) => each.allowed_surfaces.map((name) => SURFACES[name]).join(", "),
      "Last used": (each) => ago(each.last_used_at),
      Created: (each) => ago(each.created_at),
      Expires: (each) => ago(each.expires_at),
      "": (each) => [
        !each.successor_id && button("Rotate", () => rotate(path, each)),
        confirming("Revoke", `Revoke ${each.name}?`, "Whatever uses it stops working at once.", () =>
          call("DELETE", `${path}/${each.id}`),
        ),
      ],
    };
    return table(found, columns, empty("No keys", "A program needs one to call the API."));
  };
  return listing(
    signal,
    "API keys",
    "For programs, SDKs and MCP clients.",
    "api-keys",
    (path) => button("Create a key", () => add(path), "primary"),
    render,
  );
}

export function organizations(signal) {
  const add = () =>
    ask("Add an organization", [field("Name", "name", { required: true })], "Add", (values) =>
      call("POST", ORGS, values),
    );
  const setQuotas = ({ id, name, quotas }) =>
    ask(
      `Quotas of ${name}`,
      Object.entries(QUOTAS).map(([key, label]) =>
        field(label, key, { type: "number", min: 0, value: quotas[key], placeholder: "No limit" }),
      ),
      "Save",
      (values) =>
        call(
          "PUT",
          `${ORGS}/${id}/quotas`,
          Object.fromEntries(Object.entries(values).map(([key, text]) => [key, numberOf(text)])),
        ),
    );
  const used = (key, format) => (each) =>
    format(each.usage[key]) + (each.quotas[key] === null ? "" : ` of ${format(each.quotas[key])}`);
  const columns = {
    Name: (each) => h("strong", each.name),
    Sandboxes: used("sandboxes", String),
    Memory: used("memory_mib", mib),
    Accounts: (each) => [link(`users?org=${each.id}`, "Users"), " · ", link(`keys?org=${each.id}`, "Keys")],
    Added: (each) => ago(each.created_at),
    "": (each) => [
      button("Quotas", () => setQuotas(each)),
      each.id !== session.org.id &&
        confirming(
          "Delete",
          `Delete ${each.name}?`,
          "Its users, keys and secrets go with it. It may have no sandbox left.",
          () => call("DELETE", `${ORGS}/${each.id}`),
        ),
    ],
  };
  const load = async () =>
    Promise.all(
      (await get(ORGS)).map(async (each) => ({ ...each, ...(await get(`${ORGS}/${each.id}/quotas`)) })),
    );
  return [
    heading(
      "Organizations",
      "Tenants, which see nothing of each other.",
      button("Add an organization", add, "primary"),
    ),
    live(signal, load, (found) => card(null, table(found, columns)), { every: 30 }),
  ];
}
