// A project's notes: their list, one note with its history, and the form that writes one.

import { bytes, json, projectPath, request } from "./api.js";
import { attempt, confirmed, openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { save } from "./files.js";
import { byline, empty, formDialog, labelled, loaded, may, personName, row, section } from "./parts.js";
import { prose } from "./prose.js";
import { count, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  noteNew: ["New note", "新建笔记"],
  noteEdit: ["Edit the note", "编辑笔记"],
  noteEditNamed: ["Edit “{}”", "编辑“{}”"],
  noteHint: [
    "The model reads these in the project’s conversations, so nothing needs explaining twice.",
    "在项目的对话中，模型会读到这些笔记，同一件事无需再解释第二遍。",
  ],
  noteEmptyTitle: ["Teach it once", "只需教一次"],
  noteEmpty: [
    "A note such as “Revenue excludes refunds” is remembered in every conversation of this project.",
    "“收入不含退款”这样的笔记，会在这个项目的每个对话中被记住。",
  ],
  noteSearch: ["Search notes", "搜索笔记"],
  noteNoneFound: ["No note has those words.", "没有包含这些词的笔记。"],
  noteExport: ["Export", "导出"],
  noteExportHint: ["Download the notes as Markdown files, in a zip", "将笔记下载为 Markdown 文件（zip）"],
  noteImport: ["Import", "导入"],
  noteImportHint: ["Add or update notes from a zip of Markdown files", "从 Markdown 文件的 zip 包添加或更新笔记"],
  noteImported: ["Added: {}. Changed: {}. Unchanged: {}.", "新增 {} 条，修改 {} 条，未变 {} 条。"],
  noteText: ["What should be remembered?", "需要记住什么？"],
  noteExample: ["Revenue excludes refunds. The fiscal year starts in April.", "收入不含退款。财年从四月开始。"],
  noteTextHint: [
    "A sentence or two is best, in Markdown if you like. The other members will see it.",
    "一两句话最好，支持 Markdown。其他成员也会看到。",
  ],
  noteTooLong: ["This has {} characters, and a note may have {}.", "当前有 {} 个字符，笔记最多 {} 个。"],
  noteOptional: ["Optional", "可不填"],
  noteKind: ["Kind", "类型"],
  noteKind_definition: ["Definition", "定义"],
  noteKind_column: ["About a column", "列说明"],
  noteKind_trap: ["Known trap", "已知陷阱"],
  noteKind_example: ["Approved example", "认可的示例"],
  noteKind_helper: ["Helper function", "辅助函数"],
  noteSaved: ["The note was saved.", "笔记已保存。"],
  noteStaleTitle: ["{} changed this note meanwhile.", "{} 在此期间修改了这条笔记。"],
  noteStale: [
    "Yours is not saved yet. Take what you need from theirs, below, and save again.",
    "你的修改尚未保存。请参考下方对方的内容，然后再次保存。",
  ],
  noteReplaces: ["This replaces the note of the same title, whose history is kept.", "这将替换同名笔记，其历史版本会保留。"],
  noteAgain: ["Save again to go on, or choose another title.", "再次保存即可继续，或换一个标题。"],
  noteGoneTitle: ["This note is not here.", "找不到这条笔记。"],
  noteGone: ["It was deleted, or your role may not read it.", "它可能已被删除，或你的角色无权阅读。"],
  noteGoneEdit: ["Save again to add your text as a new note.", "再次保存可将你的内容添加为新笔记。"],
  noteMissing: ["Column gone: {}", "列已不存在：{}"],
  noteMissingTitle: ["This may be out of date.", "这条笔记可能已过时。"],
  noteMissingHint: ["The project’s data no longer has {}.", "项目的数据中已没有 {}。"],
  noteHistory: ["History", "历史版本"],
  noteOlder: ["This is version {}. The note has changed since.", "这是版本 {}，笔记此后已有修改。"],
  noteLatest: ["See the latest", "查看最新版本"],
  noteRestore: ["Restore this version", "恢复此版本"],
  noteDeleteTitle: ["Delete this note?", "删除这条笔记？"],
  noteDeleteHint: ["“{}” and its history will be removed for good.", "“{}”及其历史版本将被永久删除。"],
  noteDeleted: ["The note was deleted.", "笔记已删除。"],
});

const KINDS = ["definition", "column", "trap", "example", "helper"];
const MAX_TITLE = 80;
const MAX_TEXT = 4000;
const MAX_EXCERPT = 300;

export const notesPath = (project, id) => `${projectPath(project.id)}/notes${id ? `/${encodeURIComponent(id)}` : ""}`;

const folded = (text) => text.normalize("NFKC").toLowerCase().trim();
export const noteTitled = (notes, title) => notes.find((note) => folded(note.title) === folded(title));
const namesOf = (columns) => visible(columns.join(say("comma")));

export function notesTab(app, project) {
  const isEditor = may(project, "editor");
  const add = () => button("primary", say("noteNew"), () => editNote(project, {}, list.reload), "plus");
  const [outcome, found] = [h("div.stack"), h("div.stack")];
  const [hint, adder] = [h("p.soft", {}, say("noteHint")), add()];
  const words = say("noteSearch");
  const search = h("input.field", { type: "search", "aria-label": words, placeholder: words });
  const picker = h("input", { type: "file", accept: ".zip", hidden: true });
  const download = async () => save(await bytes(`${notesPath(project)}.zip`), `${visible(project.name)}-notes.zip`);
  const exporter = button("plain", say("noteExport"), () => attempt(download), "download");
  const importer = button("plain", say("noteImport"), () => picker.click(), "upload");
  [exporter.title, importer.title] = [say("noteExportHint"), say("noteImportHint")];
  picker.addEventListener("change", async () => {
    await attempt(async () => {
      const options = { method: "POST", body: picker.files[0] };
      const { added, changed, unchanged } = await json(`${notesPath(project)}/import`, options);
      const text = say("noteImported", added.length, changed.length, unchanged.length);
      fill(outcome, notice("info", "", text));
      announce(text);
      await list.reload();
    });
    picker.value = "";
  });
  const showTools = (hasNotes) => (exporter.hidden = search.hidden = hint.hidden = adder.hidden = !hasNotes);
  showTools(false);
  const list = loaded(async () => {
    const { notes } = await json(notesPath(project));
    showTools(notes.length > 0);
    if (!notes.length) return empty("note", say("noteEmptyTitle"), say("noteEmpty"), isEditor && add());
    // Notes that may be out of date come first, so that they get mended.
    notes.sort((one, other) => Math.sign(other.missing.length) - Math.sign(one.missing.length));
    search.oninput = () => {
      const wanted = folded(search.value).split(/\s+/);
      const rows = notes
        .filter(({ title, text }) => wanted.every((word) => folded(`${title} ${text}`).includes(word)))
        .map((note) => noteRow(project, note, list.reload));
      fill(found, rows.length ? h("ul.rows", {}, rows) : h("p.soft", { role: "status" }, say("noteNoneFound")));
    };
    search.oninput();
    return found;
  });
  const tools = h("div.toolbar", {}, exporter, isEditor && [importer, picker, adder]);
  return section(say("tab_notes"), tools, hint, outcome, search, list);
}

function noteRow(project, note, onChange) {
  const title = visible(note.title);
  const mark = note.missing.length > 0 && h("span.badge.warning", {}, say("noteMissing", namesOf(note.missing)));
  const item = row({
    title: [title, mark && [" ", mark]],
    details: [say(`noteKind_${note.kind}`), byline(note.author, note.created)],
    onclick: () => openNote(project, note, null, onChange),
    tools: may(project, "editor") && [
      iconButton("edit", say("noteEditNamed", title), () => editNote(project, note, onChange)),
      iconButton("trash", say("deleteNamed", title), () => attempt(() => deleteNote(project, note, onChange))),
    ],
  });
  const excerpt = visible(note.text.replace(/```\w*|`|\*\*/g, "").trim().slice(0, MAX_EXCERPT).toWellFormed());
  const isOwnTitle = excerpt.replace(/[.。]$/, "") === title;
  if (!isOwnTitle) item.querySelector("b").after(h("span.excerpt", { dir: "auto" }, excerpt));
  return item;
}

async function deleteNote(project, note, onDeleted) {
  if (!(await confirmed(say("noteDeleteTitle"), say("noteDeleteHint", visible(note.title)), say("delete")))) return;
  await request(notesPath(project, note.id), { method: "DELETE" });
  announce(say("noteDeleted"));
  await onDeleted();
}

/** Shows a note as it was in `version`, or with null as it is now, above the list of its versions. */
export function openNote(project, { id, title }, version, onChange) {
  const turnTo = (number) => {
    version = number;
    return content.reload();
  };
  const onSaved = () => Promise.all([turnTo(null), onChange?.()]);
  const content = loaded(async () => {
    const path = `/page/projects/${encodeURIComponent(project.id)}/notes/${encodeURIComponent(id)}/history`;
    const { versions } = await json(path).catch((error) => {
      if (error.status === 404) return { versions: [] };
      throw error;
    });
    const [latest] = versions;
    const note = version ? versions.find((each) => each.version === version) : latest;
    if (!note) return notice("info", say("noteGoneTitle"), say("noteGone"));
    const isOlder = note !== latest;
    const edit = () => editNote(project, { ...note, version: latest.version, isOlder }, onSaved);
    const change = isOlder
      ? button("plain", say("noteRestore"), edit, "history")
      : button("plain", say("edit"), edit, "edit");
    const remark = isOlder
      ? notice("info", "", say("noteOlder", note.version), button("quiet", say("noteLatest"), () => turnTo(null)))
      : note.missing.length > 0 &&
        notice("warning", say("noteMissingTitle"), say("noteMissingHint", namesOf(note.missing)));
    const history = versions.map((each) => {
      const link = button("link", say("version", each.version), () => turnTo(each.version));
      link.ariaCurrent = each === note ? "true" : null;
      return h("li", {}, link, " ", h("small", {}, byline(each.author, each.created)));
    });
    dialog.querySelector("h2").textContent = visible(note.title);
    return [
      h("small", {}, say(`noteKind_${note.kind}`), " · ", byline(note.author, note.created)),
      remark,
      prose(note.prose),
      versions.length > 1 && [h("h3", {}, say("noteHistory")), h("ul.versions", {}, history)],
      may(project, "editor") && h("div.actions", {}, change),
    ];
  });
  const dialog = openDialog("medium", visible(title), content);
}

/** Opens the form for a note, which is new unless it has an `id`. Its `conversation` is the one that it came from. */
export function editNote(project, note, onSaved) {
  const { conversation, isOlder, title = "", text = "", kind = KINDS[0] } = note;
  let { id, version } = note;
  let replaced = null;
  const [excess, clash] = [h("small.excess", { role: "status" }), h("div.stack")];
  const measure = () => {
    const used = [...box.value.trim()].length;
    excess.textContent = used > MAX_TEXT ? say("noteTooLong", count(used), count(MAX_TEXT)) : "";
  };
  const boxAttributes = { rows: 6, required: true, dir: "auto", placeholder: say("noteExample"), oninput: measure };
  const box = h("textarea.field", boxAttributes, text);
  const name = h("input.field", { value: title, maxlength: MAX_TITLE, dir: "auto", placeholder: say("noteOptional") });
  const options = KINDS.map((value) => h("option", { value, selected: value === kind }, say(`noteKind_${value}`)));
  const kinds = h("select.field", {}, options);

  /** Stops a save, and shows the note that it would overwrite. */
  const warn = (heading, advice, other) => {
    const shown = other && [h("b", {}, visible(other.title)), "\n", visible(other.text)];
    fill(clash, notice("warning", heading, advice), shown && h("p.verbatim", { dir: "auto" }, shown));
    announce(`${heading} ${advice}`);
    return false;
  };
  /** Shows what someone else did to the note, so that the next save is made in the knowledge of it. */
  const explain = async (error) => {
    const theirs = (await json(notesPath(project))).notes.find((each) => each.id === id);
    if (theirs?.version === version) throw error;
    [id, version] = [theirs?.id, theirs?.version];
    if (!theirs) return warn(say("noteGoneTitle"), say("noteGoneEdit"));
    return warn(say("noteStaleTitle", personName(theirs.author)), say("noteStale"), theirs);
  };
  const submit = async () => {
    // The server lets a note from a conversation take the place of another.
    const twin = conversation && noteTitled((await json(notesPath(project))).notes, name.value);
    if (twin && twin.id !== replaced) {
      replaced = twin.id;
      return warn(say("noteReplaces"), say("noteAgain"), twin);
    }
    // What is left unsaid, the server works out: a title that was only the first words follows the text.
    const body = { text: box.value.toWellFormed(), ...(id ? { version } : { conversation }) };
    if (!id || isOlder || name.value !== title) body.title = name.value.toWellFormed();
    if (id || kinds.value !== KINDS[0]) body.kind = kinds.value;
    try {
      await onSaved(await json(notesPath(project, id), { method: id ? "PUT" : "POST", body }));
      announce(say("noteSaved"));
    } catch (error) {
      if (id && [404, 409].includes(error.status)) return explain(error);
      throw error;
    }
  };

  const pair = h("div.pair", {}, labelled(say("title"), name), labelled(say("noteKind"), kinds));
  const fields = [labelled(say("noteText"), box, say("noteTextHint")), excess, pair, clash];
  const heading = id ? say("noteEdit") : `${say("noteNew")} · ${visible(project.name)}`;
  formDialog("medium", heading, say("save"), submit, fields);
  measure();
}
