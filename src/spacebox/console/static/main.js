// The frame around the pages, and which page an address leads to.

import { get, logIn, logOut, resume, session } from "./api.js";
import { fill, go, h, link, svg } from "./dom.js";
import { problem } from "./live.js";
import { keys, organizations, users } from "./pages/accounts.js";
import { approvals } from "./pages/approvals.js";
import { audit } from "./pages/audit.js";
import { build } from "./pages/builds.js";
import { overview } from "./pages/overview.js";
import { pools } from "./pages/pools.js";
import { sandbox } from "./pages/sandbox.js";
import { sandboxes } from "./pages/sandboxes.js";
import { secrets } from "./pages/secrets.js";
import { template, templates } from "./pages/templates.js";
import { webhooks } from "./pages/webhooks.js";
import { workers } from "./pages/workers.js";
import { button, empty, field, form, heading } from "./widgets.js";

const THEME = "spacebox.theme";
const everyone = () => true;
const admins = (user) => user.role === "organization_admin";
const operator = (user) => user.operator;

// By section: the address, the name, who sees it, and the icon.
const MENU = {
  "": [
    ["", "Overview", everyone, "M3 13V8M8 13V3M13 13V6"],
    ["sandboxes", "Sandboxes", everyone, "M8 2l5.5 3v6L8 14l-5.5-3V5zM2.5 5L8 8l5.5-3M8 8v6"],
    ["approvals", "Approvals", everyone, "M8 2l5 2v4c0 3-2 5-5 6-3-1-5-3-5-6V4zM6 8l1.5 1.5L10 6.5"],
    ["templates", "Templates", everyone, "M8 2.5L14 6 8 9.5 2 6zM2 10l6 3.5 6-3.5"],
  ],
  Organization: [
    ["secrets", "Secrets", everyone, "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 015 0v2"],
    ["webhooks", "Webhooks", admins, "M14 2L2 7l5 2 2 5zM14 2L7 9"],
    ["keys", "API keys", admins, "M7.5 8.5a3 3 0 10.01.010M7.5 8.5L13.5 2.5M11 5l2 2"],
    ["users", "Users", admins, "M8 8a2.75 2.75 0 10-.01 0M2.5 14c.5-5 10.5-5 11 0"],
    ["audit", "Audit log", admins, "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2"],
  ],
  Operator: [
    ["pools", "Pools", operator, "M9 2L3.5 9H8l-1 5 5.5-7H8z"],
    ["workers", "Workers", operator, "M2.5 3h11v4h-11zM2.5 9h11v4h-11zM5 5h.01M5 11h.01"],
    ["organizations", "Organizations", operator, "M3 14V2.5h7V14M10 6.5h3V14M2 14h12M5.5 5.5h2M5.5 8.5h2"],
  ],
};
const LISTS = {
  "": overview,
  sandboxes,
  approvals,
  templates,
  secrets,
  webhooks,
  keys,
  users,
  audit,
  pools,
  workers,
  organizations,
};
const DETAILS = { sandboxes: sandbox, templates: template, builds: build };

const app = document.getElementById("app");
const brand = () => [h("img", { src: "/console/static/icon.svg", alt: "" }), "spacebox"];
const waiting = h("span.count");
let leaving = new AbortController();

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = dark ? "light" : "dark"));
}

async function countApprovals() {
  const page =
    session.user && (await get("/v1/approvals", { state: "pending", limit: 99 }).catch(() => null));
  fill(waiting, page?.data.length || null);
}

function sidebar(current) {
  const entry = ([path, name, , icon]) => {
    const picture = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon }));
    return Object.assign(link(path, picture, name, path === "approvals" && waiting), {
      ariaCurrent: path === current ? "page" : null,
    });
  };
  const sections = Object.entries(MENU).map(([title, entries]) => {
    const seen = entries.filter(([, , may]) => may(session.user));
    return seen.length > 0 && [title && h("h2", title), seen.map(entry)];
  });
  const toggle = h(
    "button.toggle",
    {
      "aria-expanded": "false",
      onclick: () => (toggle.ariaExpanded = String(element.classList.toggle("open"))),
    },
    "Menu",
  );
  const element = h(
    "aside",
    h("div.brand", link("", brand()), toggle),
    h("nav", { "aria-label": "Main" }, sections),
    h(
      "footer",
      h("strong", session.user.email),
      h("span.muted", session.org.name),
      h("div.actions", button("Theme", switchTheme), button("Log out", logOut)),
    ),
  );
  return element;
}

function login() {
  document.title = "Log in · spacebox";
  const fields = [
    field("Email", "email", { value: "root@local", required: true, autocomplete: "username" }),
    field("Password", "password", {
      type: "password",
      required: true,
      autocomplete: "current-password",
      hint: "For root@local it is SPACE_CONSOLE_PASSWORD, or else in the file that the server names as it starts.",
    }),
    h("button.primary", { type: "submit" }, "Log in"),
  ];
  const submit = async ({ email, password }) => (await logIn(email, password), show());
  fill(app, h("main.login", h("div.card.padded.stack", h("h1.brand", brand()), form(fields, submit))));
  app.querySelector("[type=password]").focus();
}

function content(signal, section, name, rest) {
  const pages = name ? DETAILS : LISTS;
  if (Object.hasOwn(pages, section) && /^([\w][\w.:@-]*)?$/.test(name))
    return pages[section](signal, name, rest);
  return [heading("Not found"), empty("There is no such page", link("", "Go to the overview"))];
}

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  for (const each of document.querySelectorAll("dialog")) each.close();
  try {
    await resume();
  } catch (error) {
    return fill(app, h("main.login", problem(error, show)));
  }
  if (!session.user) return login();
  const [section = "", name = "", rest = ""] = location.pathname.split("/").slice(2);
  const main = h("main.stack", { id: "main", tabindex: -1 }, content(signal, section, name, rest));
  const skip = h(
    "a.skip",
    { href: "#main", onclick: (event) => (event.preventDefault(), main.focus()) },
    "Skip to the content",
  );
  const [onTab, isFirst] = [document.activeElement?.closest(".tabs"), !app.querySelector(".shell")];
  fill(app, h("div.shell", skip, sidebar(section === "builds" ? "templates" : section), main));
  const tab = main.querySelector(".tabs [aria-current]");
  tab?.scrollIntoView({ block: "nearest", inline: "center" });
  if (!isFirst) ((onTab && tab) || main).focus({ preventScroll: true });
  countApprovals();
}

addEventListener("click", (event) => {
  const path = event.target.closest("a[href^='/console/']")?.getAttribute("href");
  if (!path || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(path.slice("/console/".length));
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  const search = app.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("popstate", show);
addEventListener("refresh", countApprovals);
setInterval(() => document.hidden || countApprovals(), 3000);
if (localStorage.getItem(THEME)) document.documentElement.dataset.theme = localStorage.getItem(THEME);
show();
