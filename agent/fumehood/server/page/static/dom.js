// Builds elements. A string child is always text.

import { icon } from "./icons.js";

/** `h("p.note.soft", {title, onclick}, ...children)`. A null or false attribute or child is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value ?? null);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

export function button(kind, label, onclick, symbol) {
  return h(`button.${kind}`, { type: "button", onclick }, symbol && icon(symbol), h("span", {}, label));
}

/** Ignores the second half of a double click, for a button that appears where another was. */
export const deliberate = (action) => (event) => event.detail < 2 && action();

export function iconButton(symbol, label, onclick) {
  return h("button.tool", { type: "button", "aria-label": label, title: label, onclick }, icon(symbol));
}

/** Builds a notice. `kind` is `info`, `warning` or `danger`. */
export function notice(kind, title, text, ...actions) {
  const words = h("p", {}, title && [h("strong", {}, title), " "], text);
  return h(`div.notice.${kind}`, {}, icon(kind === "info" ? "info" : "warning"), words, actions);
}

/** Tells a screen reader, once it has finished what it is saying. */
export function announce(text) {
  const announcer = document.getElementById("announcer");
  announcer.append(h("p", {}, text));
  if (announcer.children.length > 8) announcer.firstChild.remove();
}
