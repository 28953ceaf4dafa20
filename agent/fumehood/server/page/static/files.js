// A conversation's files, as charts and downloads. Code wrote them, so none may ever open as a page of ours.

import { bytes, filePath } from "./api.js";
import { attempt, openDialog } from "./dialogs.js";
import { h, iconButton } from "./dom.js";
import { icon } from "./icons.js";
import { size, visible } from "./text.js";
import { say } from "./words.js";

/** Saves a file, with no type that a browser would display. */
export function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export class Files {
  #chat;
  #addresses = [];

  constructor(chat) {
    this.#chat = chat;
  }

  dispose() {
    for (const address of this.#addresses) URL.revokeObjectURL(address);
  }

  chip(file) {
    return this.#downloader(
      "chip",
      file,
      icon("file"),
      h("span.name", {}, visible(file.name)),
      h("small", {}, size(file.size)),
    );
  }

  /** The file's real name is always in sight, whatever the model called it. */
  link(file, words) {
    const name = visible(file.name);
    return this.#downloader(
      "link",
      file,
      icon("download"),
      words.includes(name) ? words : `${words} (${name})`,
    );
  }

  chart(file, words) {
    const name = visible(file.name);
    const image = h("img", {
      alt: words || name,
      onerror: () => frame.replaceWith(h("span.note", {}, say("noPicture"))),
    });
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
    this.#address(file).then(
      (address) => (image.src = address),
      () => image.dispatchEvent(new Event("error")),
    );
    const download = iconButton("download", say("download", name), () => this.#download(file));
    return h("figure.chart", {}, frame, h("figcaption", {}, h("span.name", {}, name), download));
  }

  #downloader(kind, file, ...content) {
    const title = say("download", visible(file.name));
    return h(`button.${kind}`, { type: "button", title, onclick: () => this.#download(file) }, content);
  }

  #download(file) {
    attempt(async () => save(await this.#content(file), visible(file.name.split("/").at(-1))));
  }

  async #content({ name, turn, base64 }) {
    if (base64) return Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));
    return bytes(filePath(this.#chat.id, name) + (turn === undefined ? "" : `?turn=${turn}`));
  }

  async #address(file) {
    const picture = new Blob([await this.#content(file)], { type: file.media });
    if (file.media !== "image/svg+xml")
      return this.#addresses[this.#addresses.push(URL.createObjectURL(picture)) - 1];
    // "Open image in new tab" makes a document of an SVG. As a blob it would share our origin, and the key.
    return new Promise((resolve, reject) => {
      const reader = Object.assign(new FileReader(), {
        onload: () => resolve(reader.result),
        onerror: reject,
      });
      reader.readAsDataURL(picture);
    });
  }
}
