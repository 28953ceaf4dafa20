// Uploads files to a project's library in pieces, so that neither a dropped connection nor a reload starts one again.

import { Failure, json, projectPath, request, upload } from "./api.js";
import { announce, button, fill, h, iconButton } from "./dom.js";
import { failureText } from "./failures.js";
import { row } from "./parts.js";
import { size, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  libraryQueued: ["Waiting for its turn", "排队中"],
  librarySent: ["{} of {}", "{} / {}"],
  libraryRetrying: ["Interrupted. Trying again…", "上传中断，正在重试…"],
  libraryCancel: ["Cancel the upload of {}", "取消上传 {}"],
  libraryAdded: ["{} is in the library, as version {}.", "{} 已加入资料库，版本 {}。"],
});

const PIECE = 8 * 2 ** 20;
const SMALLEST_PIECE = 2 ** 19;
const SAMPLE = 2 ** 16;
const STALLED_AFTER = 60_000;
const LONGEST_PAUSE = 10_000;
/** Failures in a row from a server that can be reached. While it cannot, there is no limit. */
const MAX_FAILURES = 6;

/** The transfers that are waiting, running or have failed, of every project. */
export const transfers = new Set();
let queue = Promise.resolve();

export const uploadPath = (project, id) => `${projectPath(project.id)}/uploads/${encodeURIComponent(id)}`;

/**
 * Uploads a file, or the rest of it, and resolves to the library's file. `onProgress` gets the share that is sent,
 * and `onPause` is called before each retry. Aborting `signal` discards what the server has.
 */
export async function uploadToLibrary(project, file, { name = file.name, onProgress, onPause, signal } = {}) {
  signal ??= new AbortController().signal;
  const body = { name: name.toWellFormed(), size: file.size, fingerprint: await fingerprintOf(file, name) };
  let [state, failures, length] = [null, 0, PIECE];
  try {
    for (let pauses = 0; ; pauses += 1) {
      let isReached = false;
      try {
        signal.throwIfAborted();
        // The reply to the last piece may be what was lost, and then the upload has its file already.
        state = await (state
          ? json(uploadPath(project, state.id))
          : json(`${projectPath(project.id)}/uploads`, { method: "POST", body }));
        isReached = true;
        while (!state.file) {
          const { id, offset } = state;
          const piece = new Blob([await read(file.slice(offset, offset + length), name)]);
          const report = (share) => onProgress?.((offset + share * piece.size) / (file.size || 1));
          state = await sendPiece(uploadPath(project, id), offset, piece, report, signal);
          failures = pauses = 0;
        }
        return state.file;
      } catch (error) {
        signal.throwIfAborted();
        const isOffline = error.code === "offline" || error.name === "TimeoutError";
        const isPassing = isOffline || error.status === 429 || (isReached && error.status === 409);
        // A proxy may take less in one request than the server does.
        const isTooLong = error.code === "http" && error.status === 413 && length > SMALLEST_PIECE;
        if (isTooLong) length /= 4;
        else if (!isPassing || ((isReached || !isOffline) && ++failures > MAX_FAILURES))
          throw isOffline ? new Failure({ code: "offline" }) : error;
        onPause?.();
        await pause(Math.min(1000 * (error.retryAfter ?? 2 ** pauses), LONGEST_PAUSE), signal);
      }
    }
  } catch (error) {
    if (signal.aborted && state) await request(uploadPath(project, state.id), { method: "DELETE" }).catch(() => {});
    throw error;
  }
}

/** Sends a piece, and gives up on a connection that hangs. Once all is sent, the server may take its time. */
async function sendPiece(path, offset, piece, onProgress, signal) {
  const stalled = new AbortController();
  let timer;
  const watch = (share) => {
    clearTimeout(timer);
    if (share < 1) timer = setTimeout(() => stalled.abort(new DOMException("", "TimeoutError")), STALLED_AFTER);
    onProgress(share);
  };
  const options = { method: "PATCH", headers: { "Upload-Offset": offset } };
  watch(0);
  try {
    return JSON.parse(await upload(path, piece, watch, AbortSignal.any([signal, stalled.signal]), options));
  } finally {
    clearTimeout(timer);
  }
}

/** Tells a file from another of its name and size, whose pieces must never be joined to its own. */
async function fingerprintOf(file, name) {
  const ends = await read(new Blob([file.slice(0, SAMPLE), file.slice(-SAMPLE)]), name);
  // This is FNV-1a. Over plain HTTP, a browser has no digests of its own.
  const hash = new Uint8Array(ends).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5);
  return `${file.lastModified}-${hash >>> 0}`;
}

/** Reads bytes before they are sent, since a file that has changed would look like a failure of the network. */
const read = (blob, name) =>
  blob.arrayBuffer().catch(() => {
    throw new Failure({ code: "unreadable", message: say("unreadable", name) });
  });

const pause = (milliseconds, signal) =>
  new Promise((resume) => {
    setTimeout(resume, milliseconds);
    signal.addEventListener("abort", resume, { once: true });
  });

/** One upload with its row, which shows the progress. It goes on while other screens are shown. */
export class Transfer {
  isUploading = false;
  #file;
  #onEnd;
  #abort = new AbortController();
  #detail = h("span");
  #progress;
  #retry = button("plain", say("retry"), () => this.#enqueue());

  constructor(project, name, file, onEnd) {
    Object.assign(this, { project, name });
    this.#file = file;
    this.#onEnd = onEnd;
    const title = visible(name);
    const cancel = iconButton("close", say("libraryCancel", title), () => this.#cancel());
    this.#progress = h("progress", { value: 0, "aria-label": say("uploading", title) });
    const tools = [this.#retry, cancel, this.#progress];
    this.element = row({ symbol: "upload", title, details: [this.#detail], tools });
    // It takes the place of an attempt that has failed.
    for (const each of transfers)
      if (!each.isUploading && each.name === name && each.project.id === project.id) transfers.delete(each);
    transfers.add(this);
    this.#enqueue();
  }

  /** Files go one at a time, so that two of one name become versions in the order in which they were chosen. */
  #enqueue() {
    this.#show("waiting", say("libraryQueued"));
    queue = queue.then(() => this.#abort.signal.aborted || this.#send());
  }

  async #send() {
    const { signal } = this.#abort;
    const total = this.#file.size;
    const onProgress = (share) => {
      this.#progress.value = share;
      this.#show("uploading", say("librarySent", size(share * total), size(total)));
    };
    const onPause = () => this.#show("paused", say("libraryRetrying"));
    try {
      onProgress(this.#progress.value);
      const added = await uploadToLibrary(this.project, this.#file, { name: this.name, onProgress, onPause, signal });
      announce(say("libraryAdded", visible(added.name), added.version));
      this.#end();
    } catch (error) {
      if (signal.aborted) this.#end();
      else this.#show("failed", failureText(error));
    }
  }

  #cancel() {
    const isRunning = ["uploading", "paused"].includes(this.element.dataset.state);
    this.#abort.abort();
    if (!isRunning) this.#end();
  }

  #end() {
    transfers.delete(this);
    this.#onEnd();
  }

  #show(state, detail) {
    this.element.dataset.state = state;
    this.isUploading = this.#retry.hidden = state !== "failed";
    this.#progress.hidden = state === "failed";
    fill(this.#detail, detail);
  }
}
