// One conversation: its stored turns, the question at work, and the composer.

import { filePath, json, request, viewPath } from "./api.js";
import { Asking } from "./asking.js";
import { Composer } from "./composer.js";
import { attempt } from "./dialogs.js";
import { button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { Files } from "./files.js";
import { Scroller } from "./scroller.js";
import { storedTurn } from "./turn.js";
import { welcome } from "./welcome.js";
import { say } from "./words.js";

export class Chat {
  title = "";
  exists = false;
  /** The steps of the turns that are shown, by number. */
  steps = new Map();
  files = new Files(this);
  /** Holds the turn that has no record yet. */
  live = h("div");
  #asking = null;
  #loading = null;
  #first = 0;
  #next = 0;
  /** Whether the last turn had no answer, and so may have got one since. */
  #isOpenEnded = false;
  #state = h("div.state");
  #turns = h("div");
  #earlier = button("quiet.earlier", say("earlier"), () => attempt(() => this.#showEarlier()));

  constructor(app, id) {
    Object.assign(this, { app, id });
    this.composer = new Composer(app, {
      onSend: (text) => this.ask(text),
      onStop: () => this.#asking?.stop(),
      onTakeBack: (name) => this.#takeBack(name),
    });
    this.scroller = new Scroller(h("div.thread", {}, this.#state, this.#earlier, this.#turns, this.live));
    this.element = h("div.chat", {}, this.scroller.element, this.composer.element);
    this.#earlier.hidden = true;
    fill(this.#state, id ? h("p.soft.loading", {}, say("loading")) : welcome(this.composer));
    this.scroller.isFollowing = Boolean(id);
  }

  get isBusy() {
    return this.#asking !== null;
  }

  get activity() {
    return this.#asking?.activity;
  }

  get hasTurns() {
    return this.#next > 0;
  }

  get #lastAnswer() {
    return this.#turns.lastChild?.querySelector(".answer");
  }

  show() {
    if (this.id) this.scroller.follow(this.isBusy ? null : this.#lastAnswer);
    this.composer.offerFocus();
    this.refresh();
  }

  dispose() {
    this.#asking?.abandon();
    this.scroller.dispose();
    this.files.dispose();
  }

  async ask(question) {
    if (this.isBusy) return;
    this.#asking = new Asking(this, question);
    this.composer.showProblem(null);
    this.composer.setBusy(true);
    try {
      await this.#loading;
      await this.#asking.run();
    } catch (error) {
      // The sign-in form reports this failure.
      if (error.code !== "unauthorized") this.composer.showProblem(failureNotice(error));
    }
    this.#asking = null;
    this.composer.setBusy(false);
    this.app.changed();
    this.app.sidebar.refresh();
  }

  /** Shows a turn that has just begun. */
  begin(element, question) {
    this.title ||= question;
    fill(this.#state);
    fill(this.live, element);
    this.scroller.follow();
  }

  refresh() {
    if (!this.id || this.isBusy) return;
    this.#loading ??= this.#open().finally(() => (this.#loading = null));
  }

  /** Adds the turns that were stored meanwhile, in place of the live one. Returns whether there were any. */
  async catchUp() {
    const known = this.#next;
    const { turns, title, uploaded } = await json(`${viewPath(this.id)}?start=${known - this.#isOpenEnded}`);
    this.composer.addUploaded(uploaded);
    if (this.#isOpenEnded) {
      this.#turns.lastChild.remove();
      this.#next -= 1;
    }
    this.#isOpenEnded = turns.at(-1)?.answer === null;
    this.exists = true;
    this.title = title || this.title;
    const hadFocus = this.live.contains(document.activeElement);
    const reading = this.scroller.isFollowing ? [] : [...this.live.querySelectorAll(".step[open]")];
    if (turns.length && turns[0].index !== this.#next) {
      this.#first = turns[0].index;
      this.steps.clear();
      fill(this.#turns);
    }
    this.#next = turns.length ? turns.at(-1).index + 1 : this.#next;
    this.#turns.append(...turns.map((turn) => storedTurn(this, turn)));
    for (const step of reading) this.steps.get(Number(step.dataset.number))?.open();
    fill(this.live);
    fill(this.#state, !this.hasTurns && welcome(this.composer));
    this.#earlier.hidden = this.#first === 0;
    if (hadFocus) this.composer.offerFocus();
    // An answer is read from its start, however long it is.
    if (turns.length && this.scroller.isFollowing) this.scroller.follow(this.#lastAnswer);
    this.app.changed();
    return this.#next > known;
  }

  /** Loads earlier turns until that step is among them. */
  async step(number) {
    while (!this.steps.has(number) && this.#first > 0) await this.#loadEarlier();
    return this.steps.get(number);
  }

  async #takeBack(name) {
    await request(filePath(this.id, name), { method: "DELETE" }).catch((error) => {
      if (error.status !== 404) throw error;
    });
  }

  async #open() {
    try {
      await this.catchUp();
    } catch (error) {
      const start = button("plain", say("newConversation"), () => this.app.go(null));
      if (error.status === 404) fill(this.#state, notice("info", say("missingTitle"), say("missing"), start));
      else if (!this.exists)
        fill(
          this.#state,
          failureNotice(
            error,
            button("plain", say("retry"), () => this.refresh()),
          ),
        );
    }
  }

  async #showEarlier() {
    const seen = this.#turns.firstElementChild;
    await this.#loadEarlier();
    this.scroller.reveal(seen);
    seen.previousElementSibling?.focus({ preventScroll: true });
  }

  async #loadEarlier() {
    const stop = this.#first;
    const { turns } = await json(`${viewPath(this.id)}?stop=${stop}`);
    if (stop !== this.#first) return;
    this.#first = turns[0].index;
    this.#turns.prepend(...turns.map((turn) => storedTurn(this, turn)));
    this.#earlier.hidden = this.#first === 0;
  }
}
