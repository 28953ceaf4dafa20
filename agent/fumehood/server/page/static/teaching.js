// Notes in a conversation: those that an answer was given, those that the model proposes, and one's own message as one.

import { json } from "./api.js";
import { exactly } from "./approval.js";
import { openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { editNote, notesPath, noteTitled, openNote } from "./notes.js";
import { may, row } from "./parts.js";
import { newProject } from "./project.js";
import { recall, remember } from "./saved.js";
import { count, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  noteGiven: ["Notes given to the model:", "提供给模型的笔记："],
  noteGivenMany: ["{} notes were given to the model", "向模型提供了 {} 条笔记"],
  noteFromMessage: ["Save as note", "保存为笔记"],
  noteWhere: [
    "Notes belong to a project, and are remembered in the conversations there.",
    "笔记属于某个项目，会在该项目的对话中被记住。",
  ],
  noteProposal: ["Remember this in the project?", "要在项目中记住这一点吗？"],
  noteProposalHint: ["The model wrote this. Read it before you save it.", "这是模型写的，请阅读后再保存。"],
  noteProposalViewer: ["Only an editor or an owner of the project can save it.", "只有项目的编辑者或所有者才能保存。"],
  noteSee: ["See that note", "查看该笔记"],
  noteSave: ["Save note", "保存笔记"],
  noteDismiss: ["Dismiss", "忽略"],
  noteKept: ["Saved as a note:", "已保存为笔记："],
});

const MAX_IN_SIGHT = 4;
const MAX_SETTLED = 500;

/** Builds a chip that opens a note. Someone who is not in the project sees only its title. */
function noteChip(project, note, version) {
  const content = [icon("note"), h("span.name", {}, visible(note.title))];
  const onclick = () => openNote(project, note, version);
  return h("li", {}, project ? h("button.chip", { type: "button", onclick }, content) : h("span.chip", {}, content));
}

const savedLine = (project, note) =>
  h("ul.chips.given", { tabindex: -1 }, h("li.soft", {}, say("noteKept")), noteChip(project, note));

export function givenNotes(chat, { given_notes: notes }) {
  const chips = notes.map((note) => noteChip(chat.project, note, note.version));
  const summary = h("summary", {}, say("noteGivenMany", count(notes.length)));
  if (notes.length > MAX_IN_SIGHT) return h("details.aside.given", {}, summary, h("ul.chips", {}, chips));
  return notes.length > 0 && h("ul.chips.given", {}, h("li.soft", {}, say("noteGiven")), chips);
}

/** Builds the button that makes a note of one's own message. Outside a project, it first asks for one. */
export function saveAsNote(chat, text) {
  const { app } = chat;
  if (chat.projectId && !may(chat.project, "editor")) return null;
  const write = (project) =>
    editNote(project, { text }, (note) => tool.closest(".asked").append(savedLine(project, note)));
  const choose = () => {
    const then = (action) => () => {
      dialog.close();
      action();
    };
    const rows = app.projects
      .filter((project) => may(project, "editor"))
      .map((project) => row({ symbol: "project", title: visible(project.name), onclick: then(() => write(project)) }));
    const create = button("plain", say("projectNew"), then(() => newProject(app, write)), "plus");
    const content = [h("p.soft", {}, say("noteWhere")), h("ul.rows", {}, rows), h("div.actions", {}, create)];
    const dialog = openDialog("narrow", say("noteFromMessage"), content);
  };
  const tool = iconButton("note", say("noteFromMessage"), () => (chat.project ? write(chat.project) : choose()));
  return tool;
}

/** Builds a card for each note that the model proposed in a turn, unless a person has saved or dismissed it. */
export function proposedNotes(chat, { index, time, proposed_notes: proposals }) {
  if (!proposals.length || !chat.isMine || !chat.project) return null;
  const place = h("div.stack");
  const show = ({ notes }) => {
    const card = (proposal, at) => proposalCard(chat, `${chat.id}/${index}/${at}`, { ...proposal, time }, notes);
    fill(place, proposals.map(card));
  };
  json(notesPath(chat.project)).then(show, () => show({ notes: [] }));
  return place;
}

function proposalCard(chat, key, { title, text, time }, notes) {
  const { project } = chat;
  const [outcomes, twin] = [settled(), noteTitled(notes, title)];
  // In another browser, it may have been saved in other words.
  const isOvertaken = twin && new Date(twin.created) > new Date(time) && !Object.values(outcomes).includes(twin.id);
  const saved = notes.find((note) => note.id === outcomes[key] || note.text === text) ?? (isOvertaken && twin);
  if (saved || outcomes[key]) return saved && savedLine(project, saved);
  const onSaved = (note) => {
    settle(key, note.id);
    const line = savedLine(project, note);
    card.replaceWith(line);
    // A dialog that closes gives the focus back to its button, which is now gone.
    setTimeout(() => line.focus({ preventScroll: true }));
  };
  const problem = h("div.problem");
  const body = { title, text, conversation: chat.id };
  const accept = async () => {
    try {
      onSaved(await json(notesPath(project), { method: "POST", body }));
      announce(say("noteSaved"));
    } catch (error) {
      fill(problem, failureNotice(error));
    }
  };
  const dismiss = () => {
    settle(key, "dismissed");
    card.closest(".turn").focus({ preventScroll: true });
    card.remove();
  };
  const isEditor = may(project, "editor");
  const card = h(
    "section.proposal",
    { "aria-label": say("noteProposal") },
    h("h3", {}, icon("note"), say("noteProposal")),
    // Formatted, the text could hide words that the model would later read.
    h("p.verbatim", { dir: "auto" }, h("b", {}, exactly(title)), "\n", exactly(text)),
    twin && notice("warning", "", say("noteReplaces"), button("plain", say("noteSee"), () => openNote(project, twin))),
    problem,
    h(
      "div.toolbar",
      {},
      h("small", {}, say(isEditor ? "noteProposalHint" : "noteProposalViewer")),
      button("quiet", say("noteDismiss"), dismiss),
      isEditor && button("plain", say("edit"), () => editNote(project, body, onSaved)),
      isEditor && button("primary", say("noteSave"), accept),
    ),
  );
  return card;
}

/** Returns what became of proposals in this browser: by key, the id of the saved note, or `dismissed`. */
function settled() {
  try {
    return JSON.parse(recall("proposals")) ?? {};
  } catch {
    return {};
  }
}

function settle(key, outcome) {
  const latest = Object.entries({ ...settled(), [key]: outcome }).slice(-MAX_SETTLED);
  remember("proposals", JSON.stringify(Object.fromEntries(latest)));
}
