// A sandbox's files, and what has changed among them. Reading either counts as use, so neither polls.

import { call, download, fromBase64, items, request } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, bytes } from "../format.js";
import { live, liveList, problem, refresh } from "../live.js";
import { actions, badge, button, card, empty, muted, padded, table, toast } from "../widgets.js";

const SHOWN_BYTES = 256 * 1024;

const named = ({ path, path_base64 }) => (path_base64 ? { path_base64 } : { path });
const baseName = (entry) => entry.path.split("/").at(-1) || "root";
const percentEncoded = (data) =>
  Array.from(data, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("");
const inQuery = (entry) =>
  percentEncoded(entry.path_base64 ? fromBase64(entry.path_base64) : new TextEncoder().encode(entry.path));
const opener = (text, onclick) => h("button.link.mono", { onclick }, text.replaceAll("\n", "␊"));

function saving(box, entry) {
  const [kind, suffix] = entry.file_type === "directory" ? ["archive", ".tar"] : ["content", ""];
  return button("Download", () =>
    download(`${box.path}/files/${kind}?path=${inQuery(entry)}`, baseName(entry) + suffix),
  );
}

function viewer(box) {
  const element = h("div", { hidden: true, tabindex: -1 });
  async function show(entry) {
    let content;
    try {
      const response = await request("POST", `${box.path}/files:read`, {
        json: { ...named(entry), length: SHOWN_BYTES },
      });
      const data = new Uint8Array(await response.arrayBuffer());
      const rest =
        data.length === SHOWN_BYTES && h("span.aside", `\nOnly the first ${bytes(SHOWN_BYTES)} are shown.`);
      const text = new TextDecoder().decode(data).replaceAll("\r\n", "\n");
      content = !data.length
        ? empty("It is empty")
        : data.includes(0)
          ? empty("It is not text")
          : h("pre.output", { tabindex: 0 }, text, rest);
    } catch (error) {
      content = padded(problem(error));
    }
    const close = h("button", { onclick: () => (element.hidden = true) }, "Close");
    fill(element, card([h("h2.mono", entry.path), actions(saving(box, entry), close)], content)).hidden =
      false;
    element.focus();
  }
  return { element, show };
}

export function files(signal, box) {
  const view = viewer(box);
  let folder = null;
  const enter = (entry) => ((folder = entry), refresh());

  async function upload({ target }) {
    const into = inQuery(folder);
    for (const file of [...target.files]) {
      const path = `${box.path}/files/content?path=${into}%2F${encodeURIComponent(file.name)}`;
      picker.nextSibling.ariaBusy = "true";
      await request("PUT", path, { body: file }).then(
        () => toast(`Uploaded ${file.name}`),
        (error) => toast(error.message, "bad"),
      );
    }
    [target.value, picker.nextSibling.ariaBusy] = ["", null];
    refresh();
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: upload });
  const trail = h("nav.trail", { "aria-label": "Folder" });

  async function load() {
    folder ??= (await call("POST", `${box.path}/files:stat`, { path: "." })).entry;
    const parts = folder.path.split("/").filter((part) => part && part !== ".");
    const step = (part, index) => [
      index > 0 && muted("/"),
      opener(part, () => enter({ path: `/${parts.slice(0, index + 1).join("/")}` })),
    ];
    fill(
      trail,
      opener("/", () => enter({ path: "/" })),
      parts.map(step),
    );
    return [folder.path, (await call("POST", `${box.path}/files:list`, named(folder))).entries];
  }

  async function open(entry) {
    const isFolder =
      entry.file_type === "symlink"
        ? await call("POST", `${box.path}/files:list`, named(entry)).catch(() => false)
        : entry.file_type === "directory";
    return isFolder ? enter(entry) : view.show(entry);
  }

  function render([, entries]) {
    const isFile = (each) => each.file_type !== "directory";
    const columns = {
      Name: (each) => [
        opener(each.name + (isFile(each) ? "" : "/"), () => open(each)),
        each.symlink_target && muted(` → ${each.symlink_target}`),
      ],
      Size: (each) => (each.file_type === "file" ? bytes(each.size_bytes) : null),
      Changed: (each) => ago(each.modified_at),
      "": (each) => ["file", "directory"].includes(each.file_type) && saving(box, each),
    };
    const sorted = entries.toSorted((a, b) => isFile(a) - isFile(b) || a.name.localeCompare(b.name));
    return table(sorted, columns, empty("This folder is empty"), (each) => each.path);
  }

  const buttons = actions(
    button("Refresh", () => {}),
    picker,
    h("button.primary", { onclick: () => picker.click() }, "Upload"),
  );
  return h("div.split.even", card([trail, buttons], live(signal, load, render, { every: 0 })), view.element);
}

export function diff(signal, box) {
  const view = viewer(box);
  const columns = {
    Change: (each) => badge(each.change),
    Path: (each) =>
      each.file_type === "file" && each.change !== "removed"
        ? opener(each.path, () => view.show(each))
        : h("span.mono", each.path, each.file_type === "directory" && "/"),
    Size: (each) => (each.file_type === "file" && each.change !== "removed" ? bytes(each.size_bytes) : null),
  };
  const render = (found) =>
    table(
      found,
      columns,
      empty("Nothing has changed", "Its files are those of its template."),
      (each) => each.path,
    );
  const list = liveList(signal, (most) => items(`${box.path}/diff`, {}, most), render, {
    every: 0,
    first: 500,
  });
  return h(
    "div.split.even",
    card([h("h2", "Changes since the template"), button("Refresh", () => {})], list),
    view.element,
  );
}
