// Runs one question, from its uploads to its stored answer. Whatever fails, the typed text is not lost.

import { conversationPath, json, request } from "./api.js";
import { announce } from "./dom.js";
import { LiveTurn } from "./live.js";
import { eventsOf } from "./stream.js";
import { say } from "./words.js";

// After this delay, Stop closes the connection, which stops the question too.
const PATIENCE = 15_000;

export class Asking {
  #chat;
  #question;
  #wasTyped;
  #turn = null;
  #abort = new AbortController();

  constructor(chat, question) {
    this.#chat = chat;
    this.#question = question;
    this.#wasTyped = chat.composer.text.trim() === question;
  }

  get activity() {
    return this.#turn?.isWaiting ? "waiting" : "working";
  }

  async run() {
    try {
      await this.#follow(await this.#send());
    } catch (error) {
      if (this.#turn) this.#giveBack();
      if (!this.#abort.signal.aborted) throw error;
    } finally {
      this.abandon();
      this.#turn?.end();
      // If the record cannot be fetched, what was streamed stays.
      if (this.#turn && !(await this.#chat.catchUp().catch(() => true))) this.#giveBack();
    }
  }

  stop() {
    if (!this.#turn) return this.abandon();
    this.#turn.stopping();
    request(`${conversationPath(this.#chat.id)}/interrupt`, { method: "POST" }).catch(() => this.abandon());
    setTimeout(() => this.abandon(), PATIENCE);
  }

  abandon() {
    this.#abort.abort();
  }

  #giveBack() {
    this.#chat.composer.text ||= this.#question;
  }

  async #send() {
    const chat = this.#chat;
    const { signal } = this.#abort;
    if (!chat.id) {
      chat.id = (await json("/v1/conversations", { method: "POST" })).id;
      chat.exists = true;
      chat.app.begun(chat);
    }
    for (const chip of chat.composer.chips.values()) if (!chip.isUploaded) await chip.upload(chat.id, signal);
    const body = { question: this.#question, stream: true };
    return request(`${conversationPath(chat.id)}/ask`, { method: "POST", body, signal });
  }

  async #follow(response) {
    const { composer, app } = this.#chat;
    const sent = [...composer.chips.values()].filter((chip) => chip.isUploaded);
    for (const chip of sent) composer.drop(chip);
    // The person may have typed on during an upload.
    const typed = composer.text.trim();
    if (this.#wasTyped && typed.startsWith(this.#question))
      composer.text = typed.slice(this.#question.length).trim();
    this.#turn = new LiveTurn(this.#chat, this.#question, sent);
    this.#chat.begin(this.#turn.element, this.#question);
    app.changed();
    let isListed = false;
    for await (const event of eventsOf(response)) {
      this.#turn.take(event);
      if (event.type === "answer")
        announce(say(event.answer?.limit === "cancelled" ? "stoppedTitle" : "answered"));
      if (!isListed && event.type !== "accepted" && event.type !== "waking") {
        isListed = true; // By now the question is on record, and is the title.
        app.sidebar.refresh();
      }
    }
  }
}
