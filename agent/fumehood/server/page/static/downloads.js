// The report, and the dialog that lists all that a conversation has to download.

import { bytes, conversationPath, json } from "./api.js";
import { attempt, openDialog } from "./dialogs.js";
import { button, h } from "./dom.js";
import { save } from "./files.js";
import { say } from "./words.js";

const SUFFIXES = { html: "html", notebook: "ipynb", script: "py" };

export async function downloadExport({ id }, format) {
  save(await bytes(`${conversationPath(id)}/export?format=${format}`), `fumehood-${id}.${SUFFIXES[format]}`);
}

export async function showFiles(chat) {
  const files = await json(`${conversationPath(chat.id)}/files`);
  const lists = ["outputs", "inputs"].map((kind) => [
    h("h3", {}, say(kind === "inputs" && (chat.projectId || !chat.isMine) ? "inputsGiven" : kind)),
    files[kind].length
      ? h(
          "ul.listing",
          {},
          files[kind].map((file) => h("li", {}, chat.files.chip(file))),
        )
      : h("p.soft", {}, say("none")),
  ]);
  const exports = Object.keys(SUFFIXES).map((format) =>
    button("plain", say(`export_${format}`), () => attempt(() => downloadExport(chat, format)), "download"),
  );
  openDialog(
    "medium",
    say("files"),
    lists,
    chat.hasTurns && [h("h3", {}, say("exports")), h("div.exports", {}, exports)],
  );
}
