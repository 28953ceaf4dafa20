// Accepts files that are dropped anywhere on the page, or pasted.

import { attempt } from "./dialogs.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";

export const MAX_FILES = 200;

/**
 * Returns the overlay that is shown during a drag. `target()` gives nothing where files are not taken,
 * and otherwise a `hint` to show, and `take`, which gets a list of `{name, file}`.
 */
export function acceptFiles(target) {
  const hint = h("span");
  const veil = h("div.veil", { hidden: true }, h("p", {}, icon("upload"), hint));
  const take = (files) => target()?.take(files);
  let depth = 0;
  const onDrag = (type, step, then) =>
    addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault(); // Or the browser would leave the page to open the file.
      depth = Math.max(depth + step, 0);
      veil.hidden = depth === 0 || !target();
      hint.textContent = target()?.hint;
      then?.(event.dataTransfer);
    });
  onDrag("dragenter", 1);
  onDrag("dragover", 0);
  onDrag("dragleave", -1);
  onDrag("drop", -Infinity, (transfer) => attempt(async () => take(await dropped(transfer))));
  addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Cells copied from a spreadsheet come with a picture of themselves, and the text is what is meant.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    take(listed(files));
  });
  return veil;
}

export const listed = (files) => [...files].map((file) => ({ name: file.name, file }));

async function dropped(transfer) {
  const entries = [...transfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if (!entries.some((entry) => entry.isDirectory)) return listed(transfer.files);
  const found = [];
  for await (const entry of filesAmong(entries)) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    if (found.push({ name: entry.fullPath.slice(1), file }) > MAX_FILES) break;
  }
  return found;
}

/** Lists a folder's files, except hidden ones: nobody means to upload `.git` or `.env`. */
async function* filesAmong(entries) {
  for (const entry of entries) {
    if (entry.isFile) yield entry;
    const reader = entry.isDirectory && entry.createReader();
    while (reader) {
      const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
      if (!batch.length) break;
      yield* filesAmong(batch.filter(({ name }) => !name.startsWith(".")));
    }
  }
}
