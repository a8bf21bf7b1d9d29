// Makes elements. A string only ever becomes a text node, so nothing from a guest can be markup.

// These would hide text, or show it in another order than it has.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

export function visible(text) {
  const code = (character) => character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  return String(text).replace(INVISIBLE, (character) => `‹U+${code(character)}›`);
}

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : visible(child)));
}

function equip(element, classes, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0 || value === "") element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** h("tag.class", {attributes}, ...children) */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return equip(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return equip(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

export const link = (path, ...children) => h("a", { href: `/console/${path}` }, children);

export function go(path) {
  history.pushState(null, "", `/console/${path}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function sleep(seconds, signal) {
  return new Promise((resolve) => {
    const end = () => (signal?.removeEventListener("abort", end), resolve());
    signal?.addEventListener("abort", end);
    setTimeout(end, 1000 * seconds);
  });
}
