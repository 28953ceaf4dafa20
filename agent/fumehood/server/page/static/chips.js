// A file that waits in the composer for the next question.

import { Failure, filePath, upload } from "./api.js";
import { h, iconButton } from "./dom.js";
import { icon } from "./icons.js";
import { size, visible } from "./text.js";
import { say } from "./words.js";

// With less than this left to send, the server may store the file although its upload is cancelled.
const NEARLY_SENT = 2 ** 20;

export class Chip {
  isUploaded = false;
  /** Whether the server has this file, or an earlier one that it will replace. */
  isOnServer = false;
  #file;
  #sending = null;
  #abort = null;
  #detail = h("small");
  #progress;

  constructor(name, file, onRemove) {
    this.name = name;
    this.size = file.size;
    this.#file = file;
    const shown = visible(name);
    this.#progress = h("progress", { hidden: true, "aria-label": say("uploading", shown) });
    const remover = iconButton("close", say("remove", shown), onRemove);
    const label = h("span.name", { title: shown }, shown);
    this.element = h("li.chip", {}, icon("file"), label, this.#detail, remover, this.#progress);
    this.#show("waiting", size(this.size));
  }

  get isUploading() {
    return this.#sending !== null;
  }

  markUploaded() {
    this.isUploaded = this.isOnServer = true;
    this.#show("uploaded", say("uploaded"));
  }

  /** Uploads the file, or waits for the upload that is under way. */
  upload(id, signal) {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => this.cancel());
    return (this.#sending ??= this.#send(id).finally(() => (this.#sending = null)));
  }

  /** Ends any upload, so that `isOnServer` tells whether there is a file to take back. */
  async settle() {
    if (this.size * (1 - this.#progress.value) > NEARLY_SENT) this.cancel();
    await this.#sending?.catch(() => {});
  }

  cancel() {
    this.#abort?.abort();
  }

  async #send(id) {
    const { signal } = (this.#abort = new AbortController());
    const onProgress = (share) => {
      this.#progress.value = share;
      this.isOnServer ||= share === 1; // The server may store it even if the reply is not awaited.
      this.#show("uploading", `${Math.floor(share * 100)}%`);
    };
    try {
      onProgress(0);
      // A browser refuses a file that was saved again since it was chosen, as if the network had failed.
      await this.#file
        .slice(0, 1)
        .arrayBuffer()
        .catch(() => {
          throw new Failure({ code: "unreadable", message: say("unreadable", this.name) });
        });
      await upload(filePath(id, this.name), this.#file, onProgress, signal);
      this.markUploaded();
    } catch (error) {
      this.#show(
        signal.aborted ? "waiting" : "failed",
        signal.aborted ? size(this.size) : say("notUploaded"),
      );
      throw error;
    }
  }

  #show(state, detail) {
    this.element.dataset.state = state;
    this.#detail.textContent = detail;
    this.#progress.hidden = state !== "uploading";
  }
}
