// Shows a report as it will be exported, from the nodes that the server composes for every format.

import { json, viewPath } from "./api.js";
import { button, fill, h } from "./dom.js";
import { failureNotice } from "./failures.js";
import { say } from "./words.js";

const DELAY = 300;
const TAGS = { heading: "h4", subheading: "h5", quote: "blockquote", code: "pre", output: "pre", rule: "hr" };

export class ReportView {
  #problem = h("div");
  #proof = h("article.proof");
  element = h("div.view", { tabindex: 0, role: "region", "aria-label": say("reportPreview") }, this.#problem, this.#proof);
  #chat;
  #onComposed;
  #timer;
  #request = new AbortController();
  /** The elements that are shown, by what they were built from. */
  #shown = new Map();
  #starts = new Map();
  /** A block to reveal once it is drawn. */
  #awaited;

  /** `onComposed` gets the blocks, and the numbers that no output supports: of the title, then of each block. */
  constructor(chat, onComposed) {
    [this.#chat, this.#onComposed] = [chat, onComposed];
  }

  dispose() {
    clearTimeout(this.#timer);
    this.#request.abort();
  }

  update(report) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.show(report), DELAY);
  }

  /** Shows a report, or with null the saved one. */
  async show(report) {
    this.dispose();
    const [blocks, { signal }] = [[...(report?.blocks ?? [])], (this.#request = new AbortController())];
    try {
      const composed = await this.#compose(report, signal);
      fill(this.#problem);
      this.#draw(composed, blocks);
      this.#onComposed(blocks, composed.unverified);
      if (this.#awaited) this.reveal(this.#awaited);
    } catch (error) {
      const retry = button("plain", say("retry"), () => this.show(report));
      if (!signal.aborted) fill(this.#problem, failureNotice(error, retry));
    }
  }

  /** Resolves to the pictures and charts of a report, with those that its words show. */
  async figures(report) {
    const flat = (nodes) => nodes.flatMap((node) => (node.items ? flat(node.items.flat()) : node));
    return flat((await this.#compose(report)).blocks.flat()).filter(({ type }) => type === "figure");
  }

  reveal(block) {
    this.#awaited = this.#starts.has(block) ? null : block;
    const top = this.#starts.get(block)?.offsetTop - this.element.scrollTop;
    if (top < 0 || top > this.element.clientHeight - 120) this.element.scrollBy(0, top - 40);
  }

  #compose(report, signal) {
    return json(`${viewPath(this.#chat.id)}/report`, { method: report ? "POST" : "GET", body: report, signal });
  }

  /** Builds only what has changed, since a chart that is built or moved has to load again. */
  #draw({ labels, title, date, blocks: nodes, appendix }, blocks) {
    const [old, shown] = [this.#shown, new Map()];
    let next = this.#proof.firstChild;
    const place = (source, build) => {
      let key = JSON.stringify(source);
      while (shown.has(key)) key += "+";
      const kept = old.get(key)?.isConnected && old.get(key);
      while (kept && next !== kept) [next] = [next.nextSibling, next.remove()];
      if (kept) next = kept.nextSibling;
      shown.set(key, kept || this.#proof.insertBefore(build(), next));
      return shown.get(key);
    };
    const placeAll = (all) =>
      all.flatMap((node) =>
        node.type === "figure"
          ? [place(node.key, () => this.#picture(node)), place(node.caption, () => this.#caption(node))]
          : place(node, () => this.#node(node)),
      );
    place([title, date], () => h("header", {}, h("h3", {}, this.#line(title)), h("p.soft", {}, date)));
    const starts = nodes.map((each) => placeAll(each)[0]);
    this.#starts = new Map(blocks.map((block, at) => [block, starts[at]]));
    if (appendix.length) place(appendix, () => h("section.appendix", {}, appendix.map((node) => this.#node(node))));
    while (next) [next] = [next.nextSibling, next.remove()];
    this.#shown = shown;
    this.#proof.lang = labels.language;
  }

  #node(node) {
    if (node.type === "figure") return h("div", {}, this.#picture(node), this.#caption(node));
    if (node.type === "table") return this.#table(node);
    if (node.type === "listing") {
      const items = node.items.map((item) => h("li", {}, item.map((each) => this.#node(each))));
      return h(node.start === null ? "ul" : "ol", { start: node.start }, items);
    }
    const attributes = { "data-kind": node.kind, "data-step": node.step, tabindex: node.step && -1 };
    return h(TAGS[node.kind] ?? "p", attributes, this.#line(node.spans));
  }

  #picture({ name, turn, media }) {
    return this.#chat.files.chart({ name, turn, media });
  }

  #caption({ caption }) {
    return h("p", { "data-kind": "legend" }, this.#line(caption));
  }

  #table({ rows: [head, ...rows], aligns, caption, note }) {
    const row = (tag, cells) =>
      h("tr", {}, cells.map((cell, at) => h(tag, { "data-align": aligns[at] }, this.#line(cell))));
    const body = h("tbody", {}, rows.map((cells) => row("td", cells)));
    const table = h("table", {}, h("thead", {}, row("th", head)), body);
    return h(
      "div",
      {},
      caption.length > 0 && h("p", { "data-kind": "note" }, this.#line(caption)),
      h("div.table", { tabindex: 0, role: "group", "aria-label": say("table") }, table),
      note && h("p", { "data-kind": "note" }, note),
    );
  }

  #line(spans) {
    return spans.map(({ text, style, bold, italic, struck, step }) => {
      let content = text;
      const tags = [{ code: "code", unverified: "mark.unverified", reference: "small.reference" }[style]];
      for (const tag of [...tags, bold && "strong", italic && "em", struck && "s"])
        if (tag) content = h(tag, {}, content);
      const onclick = () => this.#proof.querySelector(`[data-step="${Number(step)}"]`)?.focus();
      return step ? h("button.number", { type: "button", title: say("from_step", step), onclick }, content) : content;
    });
  }
}
