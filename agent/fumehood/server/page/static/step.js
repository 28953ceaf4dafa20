// A cell or a tool call, with its output. What is inside is built when it is first opened.

import { copyButton } from "./copying.js";
import { fill, h, iconButton } from "./dom.js";
import { edit } from "./editing.js";
import { icon } from "./icons.js";
import { dataTable } from "./tables.js";
import { count, size, visible } from "./text.js";
import { named, say } from "./words.js";

const MAX_TITLE = 160;

export class Step {
  #shape;
  #chat;
  #summary = h("summary");
  #code = h("pre.code", { tabindex: 0, role: "group", "aria-label": say("code") });
  outputs = h("div.outputs");

  /** With `chat`, the step is a stored one, whose code can be edited and whose tables open in the grid. */
  constructor(shape, chat) {
    this.#shape = shape;
    this.#chat = chat;
    const ontoggle = () => this.element.open && this.#build();
    this.element = h("details.step", { "data-number": shape.number, ontoggle }, this.#summary);
    this.finish(shape);
  }

  open() {
    this.#build();
    this.element.open = true;
  }

  finish({ status, state = "kept", duration }) {
    const { number, tool, code } = this.#shape;
    const outcome = [named("status", status), state !== "kept" && named("state", state)].filter(Boolean);
    this.element.dataset.status = status;
    fill(
      this.#summary,
      icon("chevron"),
      h("b", {}, say("step", number)),
      h("code", {}, [tool, titleOf(code)].filter(Boolean).join(" ")),
      duration >= 0.05 && h("small.duration", {}, say("seconds", count(duration, 1))),
      h(status === "ok" ? "small.unseen" : "small.outcome", {}, outcome.join(say("comma"))),
      icon(status === "ok" ? "check" : status === "running" ? "busy" : "warning"),
    );
  }

  showCode(runs) {
    fill(this.#code, highlighted(runs));
  }

  add(element) {
    this.outputs.append(element);
  }

  addCall({ tool, arguments: given, error }) {
    this.add(
      h("p.call", {}, h("b", {}, visible(tool)), " ", visible(given), error && h("span", {}, visible(error))),
    );
  }

  #build() {
    if (this.#code.parentNode) return;
    const { code, cell, calls = [], outputs = [], omitted } = this.#shape;
    this.showCode(code);
    for (const call of calls) this.addCall(call);
    for (const output of outputs) this.add(outputBlock(output, this.#chat));
    if (omitted) this.add(outputBlock({ type: "note", text: say("omitted", count(omitted)) }));
    const copy = copyButton(say("copyCode"), () => this.#code.textContent);
    const editor = cell && this.#chat.isMine && iconButton("edit", say("editCode"), () => this.#edit(source, cell));
    const source = h("div.source", {}, this.#code, h("div.tools", {}, editor, copy));
    this.element.append(source, this.outputs);
  }

  #edit(source, edits) {
    edit(source, {
      text: this.#code.textContent,
      label: say("code"),
      hint: say("editCodeHint"),
      action: say("run"),
      isCode: true,
      submit: (code) => this.#chat.work("cell", { code, edits }),
    });
  }
}

export const highlighted = (runs) =>
  runs.map(([kind, text]) => (kind ? h("span", { "data-syntax": kind }, text) : text));

export function outputBlock(output, chat) {
  const element = blockOf(output, chat);
  if (output.item != null) element.dataset.item = output.item;
  return element;
}

function blockOf(output, chat) {
  if (output.type === "chart") return chartBlock(output);
  if (output.type === "file") return h("p.note", {}, say("wroteFile", output.name, size(output.size)));
  if (output.type === "table") return dataTable(output, chat);
  if (output.type === "note") return h("p.note", {}, output.text);
  return h(
    "pre.printed",
    { "data-stream": output.type, tabindex: 0, role: "group", "aria-label": say("output") },
    output.text,
  );
}

function chartBlock({ media, base64, texts = [] }) {
  const alt = [say("shownChart"), ...texts].join(say("comma")).slice(0, MAX_TITLE);
  return media
    ? h("div", {}, h("img.shown", { src: `data:${media};base64,${base64}`, alt }))
    : h("p.note", {}, alt);
}

/** Returns the first line of code that does something. */
function titleOf(runs) {
  const lines = runs
    .map(([, text]) => text)
    .join("")
    .split("\n")
    .filter((line) => line.trim());
  return (lines.find((line) => !/^(import|from) /.test(line)) ?? lines[0] ?? "")
    .replace(/^# /, "")
    .slice(0, MAX_TITLE);
}
