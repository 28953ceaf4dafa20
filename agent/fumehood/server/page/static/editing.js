// Edits a question, a step's code or a title in the place where it is shown.

import { button, h } from "./dom.js";
import { say } from "./words.js";

// Safari ends a composition before it reports the Enter that did so, and only this code tells.
const IME_KEY = 229;

export const isEnter = (event) => event.key === "Enter" && !event.isComposing && event.keyCode !== IME_KEY;

/** Sets a text field up for code, or for words. */
export function holdCode(field, isCode) {
  field.classList.toggle("code", isCode);
  Object.assign(field, { spellcheck: !isCode, autocapitalize: isCode ? "off" : "sentences" });
  field.setAttribute("autocorrect", isCode ? "off" : "on");
}

/** Starts a new line of code, indented as Python will need it. */
export function breakLine(field) {
  const line = field.value.slice(0, field.selectionStart).split("\n").at(-1);
  const indent = /^ */.exec(line)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
  // Unlike `setRangeText`, this can be undone.
  document.execCommand("insertText", false, `\n${indent}`);
}

export function fit(field) {
  field.style.height = "";
  if (field.value) field.style.height = `${field.scrollHeight + field.offsetHeight - field.clientHeight}px`;
}

/**
 * Shows a form in place of `shown`. `submit` gets the text, and the form stays until it returns true,
 * so that a refusal loses nothing.
 */
export function edit(shown, { text, label, hint, action, isCode = false, submit }) {
  const opener = document.activeElement;
  const field = h("textarea", { rows: 1, "aria-label": label, oninput: () => fit(field) });
  const confirm = h("button.primary", {}, action);
  const close = () => {
    const hadFocus = form.contains(document.activeElement);
    form.remove();
    shown.hidden = false;
    if (hadFocus) opener.focus({ preventScroll: true });
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy || !field.value.trim()) return;
    form.ariaBusy = "true";
    if (await submit(field.value.trim()).finally(() => (form.ariaBusy = null))) close();
  };
  const onkeydown = (event) => {
    if (event.key === "Escape" && !event.isComposing) return close();
    if (event.target !== field || !isEnter(event) || (event.shiftKey && !isCode)) return;
    event.preventDefault();
    if (isCode && !(event.shiftKey || event.ctrlKey || event.metaKey)) breakLine(field);
    else form.requestSubmit();
  };
  const actions = h("div.actions", {}, h("small", {}, hint), button("plain", say("cancel"), close), confirm);
  const form = h("form.editor", { onsubmit, onkeydown }, field, actions);
  holdCode(field, isCode);
  field.value = text;
  shown.hidden = true;
  shown.after(form);
  fit(field);
  field.focus();
}
