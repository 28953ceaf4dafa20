// Modal dialogs. The browser keeps the focus inside one, and gives it back.

import { button, h, iconButton } from "./dom.js";
import { failureNotice } from "./failures.js";
import { say } from "./words.js";

export function openDialog(kind, title, ...content) {
  const head = h(
    "header",
    {},
    h("h2", {}, title),
    iconButton("close", say("close"), () => dialog.close()),
  );
  const dialog = h(`dialog.${kind}`, { "aria-label": title }, h("div.sheet", {}, head, content));
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function confirmed(title, text, action) {
  const cancel = button("plain", say("cancel"), () => dialog.close());
  const actions = h(
    "div.actions",
    {},
    cancel,
    button("destructive", action, () => dialog.close("yes")),
  );
  const dialog = openDialog("narrow", title, h("p", {}, text), actions);
  cancel.focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")),
  );
}

/** Runs an action that has no place of its own to show a failure, and shows any in a dialog. Returns whether it worked. */
export async function attempt(action) {
  try {
    await action();
    return true;
  } catch (error) {
    if (error.status !== 401) openDialog("narrow", "fumehood", failureNotice(error));
    return false;
  }
}
