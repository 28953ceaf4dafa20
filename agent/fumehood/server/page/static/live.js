// A turn or a check while it runs. Its record takes its place when it ends.

import { ApprovalCard } from "./approval.js";
import { interactiveChart, PLOTLY } from "./charts.js";
import { announce, h } from "./dom.js";
import { DraftWords, drafted, Tail } from "./drafts.js";
import { icon } from "./icons.js";
import { outputBlock, Step } from "./step.js";
import { visible } from "./text.js";
import { turnHead } from "./turn.js";
import { say } from "./words.js";

const MAX_BLOCKS = 30;
// Characters of HTML in the turn. Later tables stay plain text, which is quick to lay out.
const MAX_TABLES = 150_000;
const PICTURES = ["image/png", "image/jpeg", "image/gif"];

export class LiveTurn {
  #chat;
  #number;
  #step = null;
  #words = null;
  #reasoning = null;
  #tails = new Map();
  #latest = null;
  #blocks = 0;
  #tableRoom = MAX_TABLES;
  #cards = new Map();
  #isStopping = false;
  #reply = h("div.reply");
  #doing = h("span");
  #status = h("p.status", {}, icon("busy"), this.#doing);

  constructor(chat, { work, question }, inputs) {
    const isCheck = work === "check";
    this.#chat = chat;
    this.#number = isCheck ? 0 : [...chat.steps.keys()].reduce((most, number) => Math.max(most, number), 0);
    this.element = isCheck
      ? h("section.check", {}, h("h3", {}, icon("search"), say("checking")))
      : h("article.turn", {}, turnHead(chat, { question, inputs }));
    this.element.append(this.#reply, this.#status);
    this.#say(work === "cell" ? "running" : "thinking");
  }

  get isWaiting() {
    return this.#cards.size > 0;
  }

  take(event) {
    switch (event.type) {
      case "waking":
        return this.#say("waking");
      case "reasoning":
        return this.#reason(event.text);
      case "text":
        this.#words ??= this.#add(new DraftWords());
        this.#words.write(event.text);
        return this.#say("writing");
      case "retry":
        this.#words?.element.remove();
        this.#endWords();
        this.#reply.append(
          h("p.aside", {}, event.again && `${say("retrying")} `, visible(event.translation ?? event.reason)),
        );
        return this.#say("thinking");
      case "code":
        return this.#beginCell(event.code);
      case "stdout":
      case "stderr":
        return this.#print(event.type, event.text);
      case "display":
        return this.#display(event.data);
      case "result":
        return this.#endCell(event.result);
      case "tool":
        return this.#tool(event);
      case "approval":
        this.#cards.set(event.id, this.#add(new ApprovalCard(event)));
        this.#chat.scroller.follow();
        if (!this.#chat.composer.text) this.#cards.get(event.id).element.focus({ preventScroll: true });
        this.#chat.app.changed();
        return this.#say("waiting");
      case "approval_ended":
        this.#cards.get(event.id)?.end(event.approved);
        this.#cards.delete(event.id);
        this.#chat.app.changed();
        return this.#say(this.isWaiting ? "waiting" : this.#step ? "running" : "thinking");
    }
  }

  stopping() {
    this.#say("stopping");
    this.#isStopping = true;
  }

  end() {
    this.#endWords();
    this.#step?.finish({ status: "unfinished" });
    for (const card of this.#cards.values()) card.end(false);
    this.#status.remove();
  }

  #say(doing) {
    if (this.#isStopping || this.#doing.textContent === say(doing)) return;
    announce((this.#doing.textContent = say(doing)));
  }

  #add(part) {
    this.#reply.append(part.element);
    return part;
  }

  #reason(text) {
    if (!this.#reasoning) {
      this.#reasoning = new Tail(h("p"));
      this.#reply.append(h("details.aside", {}, h("summary", {}, say("reasoning")), this.#reasoning.element));
    }
    this.#reasoning.write(text);
    this.#say("thinking");
  }

  #endWords() {
    this.#words?.end();
    this.#words = this.#reasoning = null;
  }

  #beginCell(code) {
    this.#endWords();
    const step = this.#add(
      new Step({ number: ++this.#number, status: "running", code: [["", visible(code).trim()]] }),
    );
    step.open();
    drafted("code", code).then((runs) => runs && step.showCode(runs));
    this.#step = step;
    this.#blocks = 0;
    this.#tails.clear();
    this.#say("running");
  }

  #print(type, text) {
    let tail = this.#tails.get(type);
    // Text after other output begins a new block, unless it redraws a line of its last one.
    const isBehind = tail && tail !== this.#latest && !tail.isRedrawnBy(text);
    if (!tail || (isBehind && ++this.#blocks <= MAX_BLOCKS)) {
      this.#tails.set(type, (tail = this.#latest = new Tail(outputBlock({ type, text: "" }), true)));
      this.#step?.add(tail.element);
    }
    tail.write(text);
  }

  #display(data) {
    if (!this.#step || ++this.#blocks > MAX_BLOCKS) return;
    this.#tails.clear();
    if (data[PLOTLY])
      return this.#step.add(interactiveChart(async () => JSON.stringify(data[PLOTLY]), say("shownChart")));
    const text = (kind) => (typeof data[kind] === "string" ? data[kind] : "");
    const media = PICTURES.find(text);
    if (media) return this.#step.add(outputBlock({ type: "chart", media, base64: text(media) }));
    const tail = new Tail(outputBlock({ type: "stdout", text: "" }));
    tail.write(text("text/markdown") || text("text/plain"));
    this.#step.add(tail.element);
    const html = text("text/html");
    if (!html.includes("<table") || html.length > this.#tableRoom) return;
    this.#tableRoom -= html.length;
    drafted("table", html).then(
      (table) => table && tail.element.replaceWith(outputBlock({ type: "table", ...table })),
    );
  }

  #endCell(result) {
    // A value with richer forms has come as a display.
    const value = result.outputs.find((item) => item.is_result || item.stream === "result");
    if (value && value.display === null) this.#print("result", value.text);
    if (result.error)
      this.#print("error", result.error.traceback || `${result.error.name}: ${result.error.message}`);
    this.#step?.finish(result);
    this.#step = null;
    this.#say("thinking");
  }

  #tool({ tool, arguments: given, ok, output, origin }) {
    if (origin === "code") {
      if (++this.#blocks <= MAX_BLOCKS)
        this.#step?.addCall({ tool, arguments: given, error: ok ? null : output });
      return;
    }
    this.#endWords();
    const outputs = [{ type: ok ? "stdout" : "error", text: visible(output) }];
    const status = ok ? "ok" : "error";
    this.#add(
      new Step({
        number: ++this.#number,
        tool: visible(tool),
        status,
        code: [["", visible(given)]],
        outputs,
      }),
    ).open();
  }
}
