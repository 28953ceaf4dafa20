// A stored turn: the question, the steps, and the answer with its charts and files.

import { copyButton } from "./copying.js";
import { button, h, notice } from "./dom.js";
import { numberIn } from "./evidence.js";
import { prose } from "./prose.js";
import { Step } from "./step.js";
import { dataTable } from "./tables.js";
import { visible } from "./text.js";
import { named, say } from "./words.js";

const MAX_FILES = 24;

export function questionBlock(chat, question, inputs) {
  return h("div.asked", {}, fileList(chat, inputs), h("h2", { dir: "auto" }, visible(question)));
}

export function storedTurn(chat, turn) {
  const { answer } = turn;
  const steps = turn.steps.map((shape) => {
    if (shape.words) return prose(shape.words);
    chat.steps.set(shape.number, new Step(shape));
    return chat.steps.get(shape.number).element;
  });
  const words =
    answer?.text &&
    prose(answer.prose, {
      number: (shape) => numberIn(chat, turn.index, shape),
      file: ({ text, file }) => chat.files.link(file, text),
      picture: ({ text, file }) => chat.files.chart(file, text),
    });
  const hint = words && words.querySelector("button.number") && h("small", {}, say("evidenceHint"));
  const reply = h(
    "div.reply",
    {},
    notesOn(turn, "waking"),
    steps,
    words && h("div.answer", {}, words),
    words && !words.querySelector("table, .chart") && !turn.charts.length && finalTable(turn),
    notices(chat, turn),
    notesOn(turn, "saving"),
    turn.charts.map((file) => chat.files.chart(file)),
    fileList(chat, turn.files),
    words &&
      h(
        "footer",
        {},
        copyButton(say("copyAnswer"), () => answer.text),
        hint,
      ),
  );
  return h("article.turn", { tabindex: -1 }, questionBlock(chat, turn.question, turn.inputs), reply);
}

/** Returns the work's last table, which is shown if the answer has nothing else to show. */
function finalTable({ steps }) {
  const table = steps.at(-1)?.outputs?.findLast(({ type }) => type === "table");
  return table && dataTable(table);
}

function fileList(chat, files) {
  const chips = files.slice(0, MAX_FILES).map((file) => h("li", {}, chat.files.chip(file)));
  const rest = files.length > MAX_FILES && h("li.soft", {}, say("moreFiles", files.length - MAX_FILES));
  return files.length > 0 && h("ul.chips", {}, chips, rest);
}

function notesOn({ notes }, topic) {
  const texts = new Set(notes.filter((note) => note.topic === topic).map((note) => note.text));
  return texts.size > 0 && notice("warning", say(`${topic}Title`), [...texts].join(" "));
}

function notices(chat, { answer, question }) {
  const again = button("plain", say("askAgain"), () => chat.ask(question));
  if (!answer) return notice("info", say("cutOffTitle"), say("cutOff"), again);
  const { limit, unsupported, misnamed } = answer;
  return [
    limit === "cancelled" && notice("info", say("stoppedTitle"), say("stopped"), again),
    limit &&
      limit !== "cancelled" &&
      notice("warning", say("limitTitle"), say("limit", named("limit", limit))),
    unsupported.length > 0 &&
      notice("warning", say("unsupportedTitle"), say("unsupported", unsupported.join(say("comma")))),
    misnamed.length > 0 &&
      notice("warning", say("misnamedTitle"), misnamed.map((each) => say("misnamed", ...each)).join(" ")),
  ];
}
