// One conversation: its stored turns, the work that is running, and the composer.

import { conversationPath, Failure, json, request, viewPath } from "./api.js";
import { Composer } from "./composer.js";
import { attempt } from "./dialogs.js";
import { button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { Files } from "./files.js";
import { personName } from "./parts.js";
import { reportPage } from "./report.js";
import { Scroller } from "./scroller.js";
import { stopNotice, storedTurn } from "./turn.js";
import { Uploads } from "./uploads.js";
import { welcome } from "./welcome.js";
import { say } from "./words.js";
import { Work } from "./work.js";

const REJOIN_AFTER = 1000;

export class Chat {
  title = "";
  exists = false;
  /** What the person may do with it: `owner`, `continue`, `read` or `report`. */
  access = "owner";
  owner = null;
  /** The steps of the turns that are shown, by number. */
  steps = new Map();
  files = new Files(this);
  /** Holds the turn that has no record yet. */
  live = h("div");
  #work = null;
  #loading = null;
  #creating = null;
  #closing = new AbortController();
  uploads = new Uploads(this, this.#closing.signal);
  /** The notice of a dropped connection, which stays until the server answers again. */
  #dropped = null;
  #failedAt = null;
  #first = 0;
  #next = 0;
  /** Whether the last turn had no answer, and so may have got one since. */
  #isOpenEnded = false;
  #state = h("div.state");
  #turns = h("div");
  #reader = h("div.reader");
  #earlier = button("quiet.earlier", say("earlier"), () => attempt(() => this.#showEarlier()));

  constructor(app, id, projectId = null) {
    Object.assign(this, { app, id, projectId });
    this.composer = new Composer(app, {
      onSend: (text, isCode) =>
        isCode ? this.work("cell", { code: text }) : this.work("question", { question: text }),
      onStop: () => attempt(() => this.#work?.stop()),
      onFiles: () => this.uploads.changed(),
      onTakeBack: (name) => this.uploads.takeBack(name),
    });
    this.scroller = new Scroller(h("div.thread", {}, this.#state, this.#earlier, this.#turns, this.live));
    this.element = h("div.chat", {}, this.scroller.element, this.composer.element);
    this.#earlier.hidden = true;
    fill(this.#state, id ? h("p.soft.loading", {}, say("loading")) : welcome(this));
    this.scroller.isFollowing = Boolean(id);
  }

  get isMine() {
    return this.access === "owner";
  }

  /** The project that it is in, if the person is a member of that. */
  get project() {
    return this.app.project(this.projectId);
  }

  get dropTarget() {
    return this.isMine && { hint: say("dropNow"), take: (files) => this.composer.add(files) };
  }

  get isBusy() {
    return this.#work !== null;
  }

  get activity() {
    return this.#work?.activity;
  }

  get hasTurns() {
    return this.#next > 0;
  }

  get #lastAnswer() {
    return [...(this.#turns.lastChild?.querySelectorAll(".answer, .check") ?? [])].at(-1);
  }

  show() {
    if (this.id) this.scroller.follow(this.isBusy ? null : this.#lastAnswer);
    this.composer.offerFocus();
    this.refresh();
  }

  focus() {
    (this.isMine ? this.composer : this.scroller.port).focus();
  }

  dispose() {
    this.#closing.abort();
    this.#work?.leave();
    this.scroller.dispose();
    this.files.dispose();
  }

  /** Returns the conversation's id, and first begins it on the server if need be. */
  async create() {
    if (this.id) return this.id;
    const body = this.projectId && { project: this.projectId };
    this.#creating ??= json("/v1/conversations", { method: "POST", body }).finally(() => (this.#creating = null));
    const { id } = await this.#creating;
    if (!this.id) this.app.begun(Object.assign(this, { id, exists: true }));
    return id;
  }

  /** Starts a `question`, a `cell` or a `check`. Resolves to whether it went through. */
  async work(kind, body) {
    await this.#loading;
    if (!this.isBusy) return this.#follow((work) => work.start(kind, body));
    this.composer.showProblem(notice("info", say("http_409"), say("busy")));
    return false;
  }

  /** Shows work that has just begun. */
  begin(element, question) {
    this.title ||= question;
    fill(this.#state);
    fill(this.live, element);
    this.scroller.follow();
    this.app.changed();
  }

  /** Puts the text of work that failed back into the composer, unless something else is typed there. */
  giveBack(work) {
    const text = work?.question ?? work?.code;
    if (text && !this.composer.text) Object.assign(this.composer, { text, isCode: !work.question });
  }

  refresh() {
    if (!this.id || this.isBusy) return;
    this.#loading ??= this.#open().finally(() => (this.#loading = null));
  }

  /** Shows the stored turns from `start` up to `stop`, by default all new ones, in place of the live one. */
  async catchUp({ start = Infinity, stop } = {}) {
    start = Math.max(Math.min(start, stop ?? start, this.#next - this.#isOpenEnded), this.#first);
    const query = new URLSearchParams(stop === undefined ? { start } : { start, stop });
    const { turns, title, uploaded, failure, access, owner, project } = await json(`${viewPath(this.id)}?${query}`);
    // Which buttons a turn has depends on the person's level in the project.
    if (project && !this.exists) await this.app.refreshProjects().catch(() => {});
    this.title = title || this.title;
    this.projectId = project;
    this.#setAccess(access, owner);
    if (access === "report") return this.app.changed();
    const hadFocus = this.live.contains(document.activeElement);
    const reading = this.scroller.isFollowing ? [] : [...this.live.querySelectorAll(".turn .step[open]")];
    if (turns.length && turns[0].index !== start) start = this.#first = turns[0].index;
    for (const stale of [...this.#turns.children].slice(start - this.#first)) stale.remove();
    for (const [number, step] of this.steps) if (!this.#turns.contains(step.element)) this.steps.delete(number);
    this.#turns.append(...turns.map((turn) => storedTurn(this, turn)));
    this.#next = start + turns.length;
    this.#isOpenEnded = turns.at(-1)?.is_finished === false;
    this.exists = true;
    if (this.isMine) this.composer.addUploaded(uploaded);
    for (const step of reading) this.steps.get(Number(step.dataset.number))?.open();
    fill(this.live);
    fill(this.#state, !this.hasTurns && this.isMine && welcome(this));
    this.#earlier.hidden = this.#first === 0;
    if (hadFocus) this.composer.offerFocus();
    // An answer is read from its start, however long it is.
    if (turns.length && this.scroller.isFollowing) this.scroller.follow(this.#lastAnswer);
    if (failure && failure.time !== this.#failedAt) this.#showFailure(failure);
    this.app.changed();
  }

  /** Loads earlier turns until that step is among them. */
  async step(number) {
    while (!this.steps.has(number) && this.#first > 0) await this.#loadEarlier();
    return this.steps.get(number);
  }

  async #follow(action) {
    this.#work = new Work(this);
    this.#setBusy(true);
    this.composer.showProblem(null);
    const error = await action(this.#work).catch((error) => error);
    this.#work = null;
    this.#setBusy(false);
    this.app.changed();
    this.app.sidebar.refresh();
    if (!error) this.uploads.changed();
    else if (error.code === "dropped") {
      this.composer.showProblem((this.#dropped = failureNotice(error)));
      setTimeout(() => this.#closing.signal.aborted || this.refresh(), REJOIN_AFTER);
    }
    // It may have been unshared.
    else if (!this.isMine) this.refresh();
    // The sign-in form reports its own failure.
    else if (error.code !== "unauthorized") this.composer.showProblem(failureNotice(error));
    return !error;
  }

  /** Puts a notice in place of the composer if the conversation is someone else's, or shows only its report. */
  #setAccess(access, owner) {
    if (access === this.access) return;
    Object.assign(this, { access, owner });
    this.composer.element.hidden = !this.isMine;
    if (this.isMine) return;
    if (access === "report") return fill(this.element, reportPage(this));
    const copy = button("primary", say("readerCopy"), async () => {
      copy.disabled = true;
      await attempt(() => this.app.branch(this, { turn: this.#next - 1 }));
      copy.disabled = false;
    });
    const title = say("readerTitle", personName(owner));
    fill(this.#reader, notice("info", title, say(`reader_${access}`), access === "continue" && copy));
    fill(this.element, this.scroller.element, this.#reader);
  }

  /** Shows that the conversation is gone. What was typed stays, to be copied. */
  #showMissing() {
    const start = button("plain", say("newConversation"), () => this.app.go(null));
    fill(this.#state, notice("info", say("missingTitle"), say("missing"), start));
    fill(this.#turns);
    fill(this.element, this.scroller.element, this.composer.element);
    this.composer.element.hidden = this.composer.isEmpty;
    this.#earlier.hidden = true;
    [this.#first, this.#next, this.exists, this.access] = [0, 0, false, null];
    this.app.changed();
  }

  #setBusy(isBusy) {
    this.composer.setBusy(isBusy);
    this.element.classList.toggle("busy", isBusy);
  }

  /** Tells of work that ended badly, perhaps while no tab was open. */
  #showFailure(failure) {
    const { work, turn, text, time, stopped_by: by } = failure;
    this.#failedAt = time;
    this.composer.showProblem(by ? stopNotice(by) : failureNotice(new Failure(failure)));
    if (turn >= this.#next) this.giveBack({ [work === "cell" ? "code" : "question"]: text });
  }

  async #open() {
    try {
      const running = await request(`${conversationPath(this.id)}/events`);
      this.#dropped?.remove();
      if (running.status !== 204) return void this.#follow((work) => work.join(running));
      const isFirst = !this.exists;
      await this.catchUp();
      if (isFirst) this.uploads.changed();
    } catch (error) {
      if (error.status === 404) this.#showMissing();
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
