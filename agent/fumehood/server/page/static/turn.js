// A stored turn: a question with its steps, its answer, charts and files, or a cell that the person ran.

import { checkBlock } from "./check.js";
import { copyButton } from "./copying.js";
import { attempt } from "./dialogs.js";
import { button, h, iconButton, notice } from "./dom.js";
import { edit } from "./editing.js";
import { numberIn } from "./evidence.js";
import { icon } from "./icons.js";
import { prose } from "./prose.js";
import { Step } from "./step.js";
import { answerTable, dataTable } from "./tables.js";
import { givenNotes, proposedNotes, saveAsNote } from "./teaching.js";
import { visible } from "./text.js";
import { knows, named, say } from "./words.js";

const MAX_FILES = 24;

/** Builds the head of a turn: the files that came with it, and the question or the label of a cell. */
export function turnHead(chat, { question, edits, inputs }, ...tools) {
  const label = !chat.isMine ? say("code") : edits ? say("yourEdit", edits) : say("yourCell");
  const heading = question ? h("h2", { dir: "auto" }, visible(question)) : h("h2.own", {}, icon("code"), label);
  return h("div.asked", {}, fileList(chat, inputs), h("div.said", {}, tools, heading));
}

export function storedTurn(chat, turn) {
  const { answer, question, index } = turn;
  const steps = turn.steps.map((shape) => {
    if (shape.words) return prose(shape.words);
    const step = new Step(shape, chat);
    chat.steps.set(shape.number, step);
    if (!question) step.open();
    return step.element;
  });
  const words =
    answer?.text &&
    prose(answer.prose, {
      number: (shape) => numberIn(chat, index, shape),
      file: ({ text, file }) => chat.files.link(file, text),
      picture: ({ text, file }) => chat.files.chart(file, text),
      table: (table) => answerTable(table, chat),
    });
  const reply = h(
    "div.reply",
    {},
    notesOn(turn, "waking"),
    steps,
    words && h("div.answer", {}, words),
    words && !words.querySelector("table") && finalTable(chat, turn),
    notices(chat, turn),
    notesOn(turn, "saving"),
    turn.charts.map((file) => chat.files.chart(file)),
    fileList(chat, turn.files),
    givenNotes(chat, turn),
    proposedNotes(chat, turn),
    turn.check && checkBlock(turn.check),
    footer(chat, turn, words),
  );
  const head = turnHead(chat, turn, question && chat.isMine && [saveAsNote(chat, question), editButton(chat, turn)]);
  const attributes = { tabindex: -1, "data-author": question ? "model" : "user" };
  return h("article.turn", attributes, head, reply, turn.origin && branchPoint(chat, turn.origin));
}

function editButton(chat, { index, question }) {
  const open = () =>
    edit(tool.parentNode, {
      text: question,
      label: say("editQuestion"),
      hint: say("editQuestionHint"),
      action: say("ask"),
      submit: (text) => attempt(() => chat.app.branch(chat, { before: index }, text)),
    });
  const tool = iconButton("edit", say("editQuestion"), open);
  return tool;
}

function footer(chat, { index, question, answer, check }, words) {
  const branch = (point, text) => () => attempt(() => chat.app.branch(chat, point, text));
  const checking = () => chat.work("check", {});
  const steering = chat.isMine && [
    words && iconButton("retry", say("retryAnswer"), branch({ before: index }, question)),
    iconButton("branch", say("branchHere"), branch({ turn: index })),
    words &&
      answer.limit !== "cancelled" &&
      button("quiet.checker", say(check ? "checkAgain" : "check"), checking, "verify"),
  ];
  return h(
    "footer",
    {},
    words && copyButton(say("copyAnswer"), () => answer.text),
    steering,
    words && words.querySelector("button.number") && h("small", {}, say("evidenceHint")),
  );
}

function branchPoint(chat, id) {
  const back = button("quiet", say("openOriginal"), () => chat.app.go(id));
  return h("p.branched", {}, icon("branch"), say("branched"), chat.isMine && back);
}

/** Returns the table that the last step ended with, which is shown if the answer has none of its own. */
function finalTable(chat, { steps }) {
  const table = steps.at(-1)?.outputs?.findLast(({ type }) => type === "table");
  return table && dataTable(table, chat);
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

export function stopNotice(by, ...actions) {
  return notice("info", say(knows(`stoppedBy_${by}`) ? `stoppedBy_${by}` : "stoppedTitle"), say("stopped"), actions);
}

function notices(chat, { answer, question, stopped_by: by }) {
  const stopped = (...actions) => stopNotice(chat.isMine ? by : null, actions);
  if (!question) return by && stopped();
  const again = chat.isMine && button("plain", say("askAgain"), () => chat.work("question", { question }));
  if (!answer) return notice("info", say("cutOffTitle"), say("cutOff"), again);
  const { limit, unsupported, misnamed } = answer;
  return [
    limit === "cancelled" && stopped(again),
    limit &&
      limit !== "cancelled" &&
      notice("warning", say("limitTitle"), say("limit", named("limit", limit))),
    unsupported.length > 0 &&
      notice("warning", say("unsupportedTitle"), say("unsupported", unsupported.join(say("comma")))),
    misnamed.length > 0 &&
      notice("warning", say("misnamedTitle"), misnamed.map((each) => say("misnamed", ...each)).join(" ")),
  ];
}
