// Draws text that is still arriving. However fast it comes, it is drawn a few times a second.

import { json } from "./api.js";
import { fill, h } from "./dom.js";
import { prose } from "./prose.js";
import { redrawn, redraws } from "./terminal.js";
import { count, visible } from "./text.js";
import { say } from "./words.js";

const MAX_DRAFT = 200_000;
const MAX_TAIL = 20_000;
const MAX_WORDS = 30_000;
const DRAW_EVERY = 60;
const FORMAT_EVERY = 700;

/** Fetches the server's rendering, or null: plain text will do until the record is there. */
export async function drafted(kind, text) {
  if (text.length > MAX_DRAFT) return null;
  return json("/page/drafts", { method: "POST", body: { kind, text: text.toWellFormed() } }).catch(
    () => null,
  );
}

/** Shows the end of a growing text. If it `isPrinted`, carriage returns act as on a terminal. */
export class Tail {
  #text = "";
  #dropped = 0;
  #timer = null;
  #isPrinted;

  constructor(element, isPrinted = false) {
    this.element = element;
    this.#isPrinted = isPrinted;
  }

  isRedrawnBy(text) {
    return !this.#text.endsWith("\n") && (this.#text.endsWith("\r") || redraws(text));
  }

  write(text) {
    this.#text += text;
    this.#timer ??= setTimeout(() => this.#draw(), DRAW_EVERY);
  }

  reset(text) {
    this.#text = text;
    this.#dropped = 0;
    this.#draw();
  }

  #draw() {
    const { element } = this;
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 30;
    this.#timer = null;
    if (this.#isPrinted) this.#text = redrawn(this.#text);
    this.#dropped += Math.max(this.#text.length - MAX_TAIL, 0);
    this.#text = this.#text.slice(-MAX_TAIL);
    fill(
      element,
      this.#dropped && `${say("shortened", count(this.#dropped))}\n`,
      visible(this.#text).trimEnd(),
    );
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }
}

/** Shows the model's words, formatted up to a recent line end, and plain from there on. */
export class DraftWords {
  #text = "";
  #done = 0;
  #isEnded = false;
  #isFormatting = false;
  #formatted = h("div");
  #rest = new Tail(h("p.unformatted"));
  element = h("div.draft", {}, this.#formatted, this.#rest.element);

  write(text) {
    this.#text += text;
    this.#rest.write(text);
    if (text.includes("\n")) this.#format();
  }

  end() {
    this.#isEnded = true;
    this.#format();
  }

  async #format() {
    const end = this.#isEnded ? this.#text.length : this.#text.lastIndexOf("\n") + 1;
    if (this.#isFormatting || end <= this.#done || end > MAX_WORDS || !this.element.isConnected) return;
    this.#isFormatting = true;
    const shapes = await drafted("prose", this.#text.slice(0, end));
    if (!shapes) return; // Never retry, since the rate limit may be the cause.
    this.#done = end;
    fill(this.#formatted, prose(shapes));
    this.#rest.reset(this.#text.slice(end));
    setTimeout(() => {
      this.#isFormatting = false;
      this.#format();
    }, FORMAT_EVERY);
  }
}
