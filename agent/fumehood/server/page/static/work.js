// Follows a question, a cell or a check until it is stored. The server does the work, and goes on if the page leaves.

import { conversationPath, request } from "./api.js";
import { announce } from "./dom.js";
import { LiveTurn } from "./live.js";
import { eventsOf } from "./stream.js";
import { say } from "./words.js";

const ROUTES = { question: "ask", cell: "run", check: "check" };
const LAST_EVENTS = { question: "answer", cell: "result", check: "check" };

export class Work {
  #chat;
  /** The `accepted` event, once it has come. */
  #accepted = null;
  #turn = null;
  #abort = new AbortController();

  constructor(chat) {
    this.#chat = chat;
  }

  get activity() {
    return this.#turn?.isWaiting ? "waiting" : "working";
  }

  /** Starts work of this kind. Whatever fails, what the person typed is not lost. */
  async start(kind, body) {
    const { composer } = this.#chat;
    const text = body.question ?? body.code;
    const wasTyped = composer.text.trim() === text;
    const { signal } = this.#abort;
    await this.#guard(async () => {
      const id = await this.#chat.create();
      if (kind !== "check") await this.#chat.uploads.sendAll(signal);
      const options = { method: "POST", body: { ...body, stream: true, background: true }, signal };
      const events = eventsOf(await request(`${conversationPath(id)}/${ROUTES[kind]}`, options));
      const { value: accepted } = await events.next();
      // The person may have typed on during an upload.
      const typed = composer.text.trim();
      if (wasTyped && typed.startsWith(text)) composer.text = typed.slice(text.length).trim();
      await this.#follow(accepted, events);
    });
  }

  /** Picks up work that was begun earlier, or in another tab, from the reply of `events`. */
  async join(response) {
    await this.#guard(async () => {
      const events = eventsOf(response, this.#abort.signal);
      const { value: accepted } = await events.next();
      await this.#chat.catchUp(accepted.work === "check" ? {} : { stop: accepted.turn });
      await this.#follow(accepted, events);
    });
  }

  async stop() {
    if (!this.#turn) this.leave();
    this.#turn?.stopping();
    if (this.#chat.id) await request(`${conversationPath(this.#chat.id)}/interrupt`, { method: "POST" });
  }

  /** Stops listening. The work goes on. */
  leave() {
    this.#abort.abort();
  }

  async #guard(action) {
    try {
      await action();
    } catch (error) {
      if (this.#abort.signal.aborted || error.name === "AbortError") return;
      if (error.code !== "dropped") this.#chat.giveBack(this.#accepted);
      throw error;
    } finally {
      this.#turn?.end();
      // If the record cannot be fetched, what was streamed stays.
      if (this.#turn) await this.#chat.catchUp({ start: this.#accepted.turn }).catch(() => {});
      this.leave();
    }
  }

  async #follow(accepted, events) {
    const { uploads, app } = this.#chat;
    this.#accepted = accepted;
    this.#turn = new LiveTurn(this.#chat, accepted, accepted.work === "check" ? [] : uploads.take());
    this.#chat.begin(this.#turn.element, accepted.question ?? "");
    let isListed = false;
    for await (const event of events) {
      this.#turn.take(event);
      if (event.type === LAST_EVENTS[accepted.work]) return announce(say(endingOf(event)));
      if (!isListed && event.type !== "waking") {
        isListed = true; // By now the question is on record, and is the title.
        app.sidebar.refresh();
      }
    }
  }
}

function endingOf({ type, [type]: outcome }) {
  if ([outcome.limit, outcome.status].includes("cancelled")) return "stoppedTitle";
  return type === "answer" ? "answered" : "finished";
}
