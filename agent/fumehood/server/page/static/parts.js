// The pieces that the screens of a project are made of: addresses, lists, empty states and forms.

import { openDialog } from "./dialogs.js";
import { button, fill, h } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { visible } from "./text.js";
import { language, say } from "./words.js";

export const LEVELS = ["viewer", "editor", "owner"];

/** Returns whether the person has at least this level in the project. */
export const may = (project, level) => LEVELS.indexOf(project?.level) >= LEVELS.indexOf(level);

export const projectAddress = (...parts) => `#p=${parts.map(encodeURIComponent).join("/")}`;

export const personName = (caller) => visible(caller.replace(/^(key|user|local):/, ""));

export function when(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const options = { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  return h("time", { datetime: time }, date.toLocaleString(language, options));
}

export const byline = (author, time) => [personName(author), " · ", when(time)];

/** Builds a place that shows what `load` resolves to, or its failure. `reload` keeps the old content meanwhile. */
export function loaded(load) {
  const place = h("div.stack", { tabindex: -1 }, h("p.soft.loading", {}, say("loading")));
  let loads = 0;
  place.reload = async () => {
    const number = ++loads;
    const content = await (async () => load())().catch((error) =>
      failureNotice(error, button("plain", say("retry"), place.reload)),
    );
    if (number !== loads) return;
    const hadFocus = place.contains(document.activeElement);
    fill(place, content);
    // The control that had the focus may be gone, and the keyboard should not start again at the top.
    if (hadFocus) place.focus({ preventScroll: true });
  };
  place.reload();
  return place;
}

export function empty(symbol, title, sentence, ...actions) {
  return h("div.empty", {}, icon(symbol), h("b", {}, title), h("p.soft", {}, sentence), h("div.toolbar", {}, actions));
}

export function section(title, tools, ...content) {
  return h("section.stack", {}, h("div.toolbar", {}, h("h2", {}, title), tools), content);
}

/** Builds an item of a `ul.rows`. With `href` or `onclick`, all of it but its tools can be selected. */
export function row({ symbol, title, details = [], href, onclick, tools }) {
  const line = details.filter(Boolean).map((detail, at) => [at > 0 && " · ", detail]);
  const words = h("span.words", {}, h("b", { dir: "auto" }, title), line.length > 0 && h("small", {}, line));
  const [tag, attributes] = href ? ["a", { href }] : onclick ? ["button", { type: "button", onclick }] : ["div", {}];
  return h("li", {}, h(`${tag}.entry`, attributes, symbol && icon(symbol), words), tools);
}

export function labelled(text, control, hint) {
  return h("div.labelled", {}, h("label", {}, h("span", {}, text), control), hint && h("small", {}, hint));
}

/** Returns a form's `onsubmit`, which runs one `submit` at a time and shows its failure in `problem`. */
export function submitHandler(problem, submit) {
  return async (event) => {
    event.preventDefault();
    const form = event.currentTarget;
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, failureNotice(error));
    }
    form.ariaBusy = null;
  };
}

/** Opens a form. A failure of `submit` is shown in it, and loses nothing. It stays open if `submit` gives false. */
export function formDialog(kind, title, action, submit, ...fields) {
  const problem = h("div.problem");
  const onsubmit = submitHandler(problem, async () => {
    if ((await submit()) !== false) dialog.close();
  });
  const cancel = button("plain", say("cancel"), () => dialog.close());
  const actions = h("div.actions", {}, cancel, h("button.primary", {}, action));
  const form = h("form.stack", { onsubmit }, fields, problem, actions);
  const dialog = openDialog(kind, title, form);
  // A stray click beside a form must not throw away what was typed.
  dialog.addEventListener("click", (event) => event.target === dialog && event.stopImmediatePropagation(), true);
  form.querySelector("input, textarea, select")?.focus();
  return dialog;
}
