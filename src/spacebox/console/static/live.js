// A part of a page that loads itself, and keeps itself up to date.

import { fill, h } from "./dom.js";

const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

export const refresh = () => dispatchEvent(new Event("refresh"));

export function problem(error, retry) {
  return h(
    "div.problem",
    { role: "alert" },
    h("span", error.message),
    retry && h("button", { onclick: retry }, "Try again"),
  );
}

/** Keeps the keyboard's place: on the same control of the same row, or else on the part itself. */
function replace(part, content) {
  const active = part.contains(document.activeElement) && document.activeElement;
  const identity = (each) => `${each.closest("[data-key]")?.dataset.key} ${each.tagName} ${each.textContent}`;
  const wanted = active && identity(active);
  fill(part, content);
  if (!active) return;
  const same = [...part.querySelectorAll(FOCUSABLE)].find((each) => identity(each) === wanted);
  (same ?? part).focus({ preventScroll: true });
}

/**
 * With `steady`, nothing moves under a pointer that is on a row: a guest can add rows when it likes, and
 * could otherwise put its own choice under a click.
 */
export function live(signal, load, render, { every = 2, steady = false } = {}) {
  const body = h(
    "div.stack",
    { tabindex: -1 },
    h("div.loading", { role: "progressbar", "aria-label": "Loading" }, h("i"), h("i"), h("i")),
  );
  const trouble = h("div");
  let shown,
    timer,
    latest = 0;

  const isBusy = () =>
    (steady && body.querySelector("[data-key]:hover")) ||
    (!getSelection().isCollapsed && body.contains(getSelection().anchorNode));

  async function update(forced) {
    clearTimeout(timer);
    const turn = ++latest;
    try {
      if (document.hidden && shown !== undefined) return;
      const data = await load();
      if (turn !== latest || signal.aborted) return;
      fill(trouble);
      const text = JSON.stringify(data);
      if (text === shown || (!forced && isBusy())) return;
      replace(body, render(data));
      if (steady && shown !== undefined) {
        body.classList.add("settling");
        setTimeout(() => body.classList.remove("settling"), 400);
      }
      shown = text;
    } catch (error) {
      if (turn !== latest || signal.aborted) return;
      if (shown === undefined || error.status === 404) (fill(body), (shown = undefined));
      if (trouble.querySelector("span")?.textContent !== error.message)
        fill(
          trouble,
          problem(error, () => update(true)),
        );
    } finally {
      if (every && turn === latest && !signal.aborted) timer = setTimeout(update, 1000 * every);
    }
  }

  addEventListener("refresh", () => update(true), { signal });
  document.addEventListener("visibilitychange", () => every && update(), { signal });
  signal.addEventListener("abort", () => clearTimeout(timer));
  update(true);
  return h("div.live", trouble, body);
}

/** The same for a listing, with a button for more of it. */
export function liveList(signal, load, render, options = {}) {
  let most = options.first ?? 100;
  const more = () => h("div.centered", h("button", { onclick: () => ((most *= 2), refresh()) }, "Show more"));
  return live(
    signal,
    () => load(most),
    (page) => [render(page.data), page.more && more()],
    options,
  );
}
