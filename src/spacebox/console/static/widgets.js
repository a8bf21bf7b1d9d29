// What the pages are made of.

import { fill, h, link } from "./dom.js";
import { capital, words } from "./format.js";
import { problem, refresh } from "./live.js";

const TONES = {
  good: "running succeeded allowed allow delivered open added ready active",
  bad: "failed denied deny given_up unreachable removed revoked",
  warn: "pending waiting draining cordoned changed public expired",
  busy: "creating starting pausing resuming suspending restoring stopping deleting queued building",
};

export function badge(state, text = words(state)) {
  const tone = Object.keys(TONES).find((each) => TONES[each].split(" ").includes(state));
  return h(`span.badge.${tone ?? ""}`, text);
}

export function toast(text, tone = "") {
  const note = h(
    `div.toast.${tone}`,
    h("span", text),
    h("button.quiet", { "aria-label": "Dismiss", onclick: () => note.remove() }, "×"),
  );
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), tone ? 15000 : 4000);
}

/** `work` may give a text to show once it is done. */
export function button(label, work, kind = "") {
  async function onclick() {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const said = await work();
      if (typeof said === "string") toast(said);
    } catch (error) {
      toast(error.message, "bad");
    }
    element.ariaBusy = null;
    refresh();
  }
  const element = h(`button.${kind}`, { type: "button", onclick }, label);
  return element;
}

export const actions = (...children) => h("div.actions", children);
export const muted = (...children) => h("span.muted", children);
export const mono = (...children) => h("span.mono", children);
export const empty = (title, ...children) =>
  h(
    "div.empty",
    h("h3", title),
    children.map((each) => (typeof each === "string" ? h("p", each) : each)),
  );
export const card = (title, ...children) =>
  h("section.card", title && h("header", typeof title === "string" ? h("h2", title) : title), children);
export const padded = (...children) => h("div.padded.stack", children);

export function heading(title, about, ...buttons) {
  document.title = `${title} · spacebox`;
  return h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), actions(buttons));
}

/** `columns` maps each title to what a row shows there. The column "" is for buttons. */
export function table(rows, columns, otherwise, key = (row) => row.id) {
  if (!rows.length) return otherwise;
  const titles = Object.keys(columns);
  const cell = (row, title) =>
    h(
      "td",
      { "data-label": title },
      title ? h("div", columns[title](row) ?? "–") : actions(columns[title](row)),
    );
  const head = titles.map((title) => h("th", { scope: "col" }, title || h("span.unseen", "Actions")));
  const body = rows.map((row) =>
    h(
      "tr",
      { "data-key": key(row) },
      titles.map((title) => cell(row, title)),
    ),
  );
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function tabs(base, names, current) {
  const tab = (name) =>
    Object.assign(link(`${base}/${name}`, capital(name)), { ariaCurrent: name === current ? "page" : null });
  return h("nav.tabs", { "aria-label": "Sections" }, names.map(tab));
}

export function meter(used, most, label) {
  return h("meter", { min: 0, max: most, value: used, high: 0.85 * most, "aria-label": label });
}

export function copyable(text) {
  const shown = h("pre", { tabindex: 0 }, text);
  async function copy() {
    getSelection().selectAllChildren(shown);
    if (!navigator.clipboard) return "Selected: copy it with the keyboard";
    await navigator.clipboard.writeText(text);
    return "Copied";
  }
  return h("div.copyable", shown, button("Copy", copy));
}

/** `choices` maps each value to its text. */
export function select(attributes, choices, chosen) {
  return h(
    "select",
    attributes,
    Object.entries(choices).map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

export function field(label, name, { hint, choices, rows, ...attributes } = {}) {
  const { value, ...others } = attributes;
  const control = choices
    ? select({ name, ...others }, choices, value)
    : h(
        rows ? "textarea.mono" : "input",
        { name, rows, spellcheck: "false", autocomplete: "off", ...attributes },
        rows && value,
      );
  return h("label.field", h("span", label), control, hint && h("small.muted", hint));
}

export const check = (label, name, checked) =>
  h("label.check", h("input", { type: "checkbox", name, checked }), label);
export const numberOf = (text) => (text === "" ? null : Number(text));

/** `submit` gets the fields' values, and what it throws is shown in the form. */
export function form(children, submit) {
  const trouble = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    const sender = element.querySelector("[type=submit]");
    if (sender.ariaBusy) return;
    sender.ariaBusy = "true";
    try {
      await submit(Object.fromEntries(new FormData(element)));
    } catch (error) {
      fill(trouble, problem(error));
    }
    sender.ariaBusy = null;
  }
  const element = h("form.stack", { onsubmit }, children.slice(0, -1), trouble, children.at(-1));
  return element;
}

function modal(title, content) {
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", title),
    content(() => dialog.close()),
  );
  document.body.append(dialog);
  dialog.showModal();
}

export function ask(title, fields, verb, submit, kind = "primary") {
  modal(title, (close) => {
    const buttons = actions(
      h("button", { type: "button", onclick: close }, "Cancel"),
      h(`button.${kind}`, { type: "submit" }, verb),
    );
    return form([...fields, buttons], async (values) => (await submit(values), close(), refresh()));
  });
}

export function confirming(verb, title, consequence, work) {
  return button(verb, () => ask(title, [h("p", consequence)], verb, work, "danger"), "risky");
}

export function reveal(title, text, secret) {
  modal(title, (close) =>
    h("div.stack", h("p", text), copyable(secret), actions(h("button.primary", { onclick: close }, "Done"))),
  );
}

/** Controls whose values are kept in the address. Each is [name, label, choices], or has no choices for a search. */
export function filters(...controls) {
  const values = Object.fromEntries(new URLSearchParams(location.search));
  let timer;
  function oninput({ target }) {
    values[target.name] = target.value.trim();
    const given = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
    history.replaceState(null, "", location.pathname + (given.size ? `?${given}` : ""));
    clearTimeout(timer);
    timer = setTimeout(refresh, 150);
  }
  const control = ([name, label, choices]) =>
    choices
      ? select({ name, "aria-label": label }, choices, values[name])
      : h("input", { type: "search", name, placeholder: label, "aria-label": label, value: values[name] });
  return [values, h("div.filters", { role: "search", oninput }, controls.map(control))];
}

export const AGES = { "": "Any time", "1h": "Last hour", "24h": "Last day", "168h": "Last week" };
export const sinceOf = (age) =>
  parseInt(age) ? new Date(Date.now() - 3600000 * parseInt(age)).toISOString() : null;
