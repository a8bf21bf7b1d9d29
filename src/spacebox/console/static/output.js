// A pane of text that grows: a command's output, or a build's log.

import { h } from "./dom.js";
import { withoutEscapes } from "./format.js";

const MOST_CHARACTERS = 500000;
const MOST_PARTS = 5000;

export function outputPane(label) {
  const element = h("pre.output", { tabindex: 0, role: "log", "aria-label": label });
  const cut = h("span.aside", "Earlier output is not shown.\n");
  let waiting = [];
  let size = 0;

  function flush() {
    const atEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    for (const [text, kind] of waiting)
      size += element.appendChild(h(`span.${kind}`, withoutEscapes(text))).textContent.length;
    waiting = [];
    while (element.children.length > 2 && (size > MOST_CHARACTERS || element.children.length > MOST_PARTS)) {
      element.prepend(cut);
      size -= element.removeChild(cut.nextSibling).textContent.length;
    }
    if (atEnd) element.scrollTop = element.scrollHeight;
  }

  function add(text, kind = "") {
    if (!waiting.length) setTimeout(flush, 50);
    if (waiting.at(-1)?.[1] === kind) waiting.at(-1)[0] = (waiting.at(-1)[0] + text).slice(-MOST_CHARACTERS);
    else waiting.push([text, kind]);
  }

  return { element, add };
}
