// A button that copies text. Over plain HTTP the browser has no clipboard, and there is no button.

import { attempt } from "./dialogs.js";
import { announce, fill, iconButton } from "./dom.js";
import { icon } from "./icons.js";
import { say } from "./words.js";

export function showCopied(button) {
  announce(say("copied"));
  fill(button, icon("check"));
  setTimeout(() => fill(button, icon("copy")), 1500);
}

export function copyButton(label, getText) {
  if (!navigator.clipboard) return null;
  const copy = async () => {
    await navigator.clipboard.writeText(getText());
    showCopied(button);
  };
  const button = iconButton("copy", label, () => attempt(copy));
  return button;
}
