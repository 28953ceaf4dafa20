// A conversation's files, as charts, previews and downloads. Code wrote them, so none may ever open as a page of ours.

import { bytes, conversationPath, filePath, viewPath } from "./api.js";
import { interactiveChart } from "./charts.js";
import { attempt, openDialog } from "./dialogs.js";
import { button, h, iconButton } from "./dom.js";
import { openGrid } from "./grid.js";
import { icon } from "./icons.js";
import { documentPreview } from "./preview.js";
import { size, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  openFile: ["Open {}", "打开 {}"],
  downloadFile: ["Download", "下载"],
  noPreview: ["This kind of file has no preview.", "这种文件无法预览。"],
});

const MAX_PICTURE = 20 * 2 ** 20;
const KINDS = {
  plotly: /\.plotly\.json$/i,
  picture: /\.(png|jpe?g|gif|webp|svg)$/i,
  table: /\.([ct]sv(\.gz)?|xls[xmb]?|ods|parquet|feather|arrow|jsonl|ndjson|sqlite3?|db|dta|sav|sas7bdat)$/i,
  pdf: /\.pdf$/i,
  word: /\.docx$/i,
  slides: /\.pptx$/i,
  text: /\.(txt|md|markdown|rst|log|json|geojson|ipynb|py|r|sql|sh|js|css|html?|xml|ya?ml|toml|ini|tex)$/i,
};

const kindOf = ({ name }) => Object.keys(KINDS).find((kind) => KINDS[kind].test(name));

function mediaOf({ name, media }) {
  const suffix = name.split(".").at(-1).toLowerCase();
  return media ?? `image/${{ jpg: "jpeg", svg: "svg+xml" }[suffix] ?? suffix}`;
}

/** Saves a file, with no type that a browser would display. */
export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const dataUrl = (blob) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
    reader.readAsDataURL(blob);
  });

export class Files {
  #chat;
  #addresses = [];

  /** In place of a chat, `{ pathOf(name) }` serves files that only have an address. They have no previews. */
  constructor(chat) {
    this.#chat = chat;
  }

  dispose() {
    for (const address of this.#addresses) URL.revokeObjectURL(address);
  }

  chip(file) {
    return this.#opener(
      "chip",
      file,
      icon(kindOf(file) === "table" ? "table" : "file"),
      h("span.name", {}, visible(file.name)),
      h("small", {}, size(file.size)),
    );
  }

  /** The file's real name is always in sight, whatever the model called it. */
  link(file, words) {
    const name = visible(file.name);
    return this.#opener("link", file, icon("file"), words.includes(name) ? words : `${words} (${name})`);
  }

  /** Opens a dialog that shows what it can of a file, and has a button that downloads it. */
  preview(file) {
    if (this.#chat.pathOf && !["plotly", "picture"].includes(kindOf(file))) return this.#download(file);
    const { name, turn } = file;
    const [title, kind, closing] = [visible(name), kindOf(file), new AbortController()];
    const download = button("plain", say("downloadFile"), () => this.#download(file), "download");
    download.title = say("download", title);
    if (kind === "table")
      return openGrid(title, `${conversationPath(this.#chat.id)}/rows`, { file: name, turn }, download);
    let dialog;
    if (kind === "plotly" || (kind === "picture" && !(file.size > MAX_PICTURE))) {
      dialog = openDialog(
        "drawing",
        title,
        kind === "plotly" ? this.chart(file) : this.#picture(file, title),
      );
    } else if (kind && kind !== "picture") {
      const query = new URLSearchParams(turn === undefined ? { name } : { name, turn });
      const path = `${viewPath(this.#chat.id)}/preview?${query}`;
      dialog = openDialog("full.document", title, documentPreview(path, kind, closing.signal));
    } else {
      dialog = openDialog("narrow", title, h("p.soft", {}, `${say("noPreview")} (${size(file.size)})`));
    }
    dialog.querySelector("h2").after(download);
    dialog.addEventListener("close", () => closing.abort());
  }

  chart(file, words) {
    const name = visible(file.name);
    if (kindOf(file) === "plotly")
      return interactiveChart(async () => new Blob([await this.#content(file)]).text(), name);
    const image = this.#image(file, words || name, () => frame);
    const enlarge = () =>
      openDialog(
        "wide",
        name,
        h("div.enlarged", { tabindex: 0 }, h("img", { src: image.src, alt: image.alt })),
      );
    const frame = h(
      "button.picture",
      { type: "button", title: say("enlarge", name), onclick: enlarge },
      image,
    );
    const download = iconButton("download", say("download", name), () => this.#download(file));
    return h("figure.chart", {}, frame, h("figcaption", {}, h("span.name", {}, name), download));
  }

  #picture(file, alt) {
    const frame = h(
      "div.enlarged",
      { tabindex: 0 },
      this.#image(file, alt, () => frame),
    );
    return frame;
  }

  /** If the picture cannot be shown, a note takes the place of `getFrame()`. */
  #image(file, alt, getFrame) {
    const onerror = () => getFrame().replaceWith(h("span.note", {}, say("noPicture")));
    const image = h("img", { alt, onerror });
    this.#address(file).then((address) => (image.src = address), onerror);
    return image;
  }

  #opener(kind, file, ...content) {
    const title = say("openFile", visible(file.name));
    return h(`button.${kind}`, { type: "button", title, onclick: () => this.preview(file) }, content);
  }

  #download(file) {
    attempt(async () => save(await this.#content(file), visible(file.name.split("/").at(-1))));
  }

  async #content({ name, turn, base64 }) {
    if (base64) return Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
    if (this.#chat.pathOf) return bytes(this.#chat.pathOf(name));
    return bytes(filePath(this.#chat.id, name) + (turn === undefined ? "" : `?turn=${turn}`));
  }

  async #address(file) {
    const picture = new Blob([await this.#content(file)], { type: mediaOf(file) });
    if (picture.type !== "image/svg+xml")
      return this.#addresses[this.#addresses.push(URL.createObjectURL(picture)) - 1];
    // "Open image in new tab" makes a document of an SVG. As a blob it would share our origin, and the key.
    return dataUrl(picture);
  }
}
