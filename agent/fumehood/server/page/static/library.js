// A project's library: its files with their versions and columns, and the uploads that are under way.

import { bytes, json, namePath, projectPath, request } from "./api.js";
import { listed, MAX_FILES } from "./attaching.js";
import { attempt, confirmed, openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { save } from "./files.js";
import { icon } from "./icons.js";
import { byline, empty, loaded, may, row, section } from "./parts.js";
import { columnList, sourcesSection } from "./sources.js";
import { count, size, visible } from "./text.js";
import { Transfer, transfers, uploadPath } from "./transfers.js";
import { addWords, say } from "./words.js";

addWords({
  libraryHint: [
    "Every new conversation in the project starts with these files. A file of the same name becomes the next version.",
    "项目中的每个新对话都自带这些文件。同名文件会成为下一个版本。",
  ],
  libraryEmptyTitle: ["No files yet", "还没有文件"],
  libraryEmpty: [
    "Files that an editor adds here are in every new conversation of the project.",
    "编辑者在这里添加的文件，项目中的每个新对话都可以使用。",
  ],
  libraryPaused: [
    "Stopped at {} of {}. Choose the same file again to go on.",
    "已上传 {}，共 {}。再次选择同一文件即可继续。",
  ],
  libraryResume: ["Resume", "继续"],
  libraryTables: ["{} tables", "{} 张表"],
  libraryColumns: ["Columns", "列"],
  libraryUnread: ["The columns have not been read yet.", "尚未读取列信息。"],
  libraryVersions: ["Versions", "版本"],
  libraryNewVersion: ["Upload a new version", "上传新版本"],
  libraryOtherKind: ["A new version of {} must be the same kind of file.", "{} 的新版本必须是同一类型的文件。"],
  libraryVersionOf: ["{}, version {}", "{}（版本 {}）"],
  libraryDeleteTitle: ["Delete this file?", "删除这个文件？"],
  libraryDeleteHint: [
    "“{}” will be removed from the library for good, with all its versions. Conversations that have used it keep their copies.",
    "“{}”及其所有版本将从资料库中永久删除。已使用它的对话会保留各自的副本。",
  ],
  libraryDeleteVersionTitle: ["Delete this version?", "删除这个版本？"],
  libraryDeleteVersionHint: [
    "“{}” will be removed for good. The other versions stay.",
    "“{}”将被永久删除，其他版本不受影响。",
  ],
  libraryDeleted: ["“{}” was deleted.", "已删除“{}”。"],
});

/** When to look again for columns, which a sandbox reads soon after an upload. */
const POLLS = [1500, 3000, 6000, 12_000, 30_000];

/** Fires an event named after a project's id when one of its transfers ends. */
const endings = new EventTarget();

const contentPath = (project, name, version) =>
  `${projectPath(project.id)}/files/${namePath(name)}${version ? `?version=${version}` : ""}`;

const suffixOf = (name) => /\.[^./]+$/.exec(name)?.[0].toLowerCase() ?? "";
const refuse = (text) => openDialog("narrow", "fumehood", notice("danger", "", text));

/** Kept, since a browser may collect an input that is in no document while its person is still choosing. */
let chooser;

/** Asks for one file of the same kind as `name`. */
function chooseLike(name, onChosen) {
  const onchange = ({ target: { files: [file] } }) =>
    suffixOf(file.name) === suffixOf(name) ? onChosen(file) : refuse(say("libraryOtherKind", visible(name)));
  chooser = h("input", { type: "file", accept: suffixOf(name), onchange });
  chooser.click();
}

/** Starts the uploads of a list of `{name, file}`. */
export function addToLibrary(project, files) {
  if (files.length > MAX_FILES) return refuse(say("tooMany", MAX_FILES));
  const changed = () => endings.dispatchEvent(new Event(project.id));
  for (const { name, file } of files) new Transfer(project, name.normalize(), file, changed);
  changed();
}

export function libraryTab(app, project) {
  const [path, isEditor] = [projectPath(project.id), may(project, "editor")];
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const pick = () => picker.click();
  picker.addEventListener("change", () => {
    addToLibrary(project, listed(picker.files));
    picker.value = "";
  });
  let timer;
  const awaitColumns = (files, [delay, ...later]) => {
    clearTimeout(timer);
    if (!delay || files.every(({ columns }) => columns)) return;
    timer = setTimeout(async () => {
      const now = list.isConnected && (await json(`${path}/files`).catch(() => null));
      if (now && JSON.stringify(now.files) === JSON.stringify(files)) awaitColumns(files, later);
      else if (now) list.reload();
    }, delay);
  };
  const list = loaded(async () => {
    const [{ files }, { uploads }] = await Promise.all([
      json(`${path}/files`),
      isEditor ? json(`${path}/uploads`) : { uploads: [] },
    ]);
    awaitColumns(files, POLLS);
    const running = [...transfers].filter((each) => each.project.id === project.id);
    const stopped = uploads.filter(({ name }) => !running.some((each) => each.name === name));
    const rows = [
      ...running.map(({ element }) => element),
      ...stopped.map((upload) => stoppedRow(project, upload, list.reload)),
      ...files.map((file) => fileRow(project, file, list.reload)),
    ];
    if (!rows.length && !isEditor) return empty("file", say("libraryEmptyTitle"), say("libraryEmpty"));
    const zone = [icon("upload"), h("b", {}, say("dropZone")), h("small", {}, say("fileKinds"))];
    return [
      h("p.soft", {}, say("libraryHint")),
      rows.length ? h("ul.rows", {}, rows) : h("button.zone", { type: "button", onclick: pick }, zone),
    ];
  });
  const onEnd = () => (list.isConnected ? list.reload() : endings.removeEventListener(project.id, onEnd));
  endings.addEventListener(project.id, onEnd);
  const add = isEditor && [button("primary", say("addFiles"), pick, "upload"), picker];
  return [section(say("files"), add, list), sourcesSection(project)];
}

/** Builds the row of an upload that an earlier visit began. A page cannot open the file again by itself. */
function stoppedRow(project, upload, reload) {
  const title = visible(upload.name);
  const cancel = () => attempt(() => request(uploadPath(project, upload.id), { method: "DELETE" }).then(reload));
  // It may have been begun under another name than the file's own: in a folder, or as a new version.
  const resume = (file) => addToLibrary(project, [{ name: file.size === upload.size ? upload.name : file.name, file }]);
  const pick = () => chooseLike(upload.name, resume);
  return row({
    symbol: "clock",
    title,
    details: [say("libraryPaused", size(upload.offset), size(upload.size))],
    tools: [button("plain", say("libraryResume"), pick), iconButton("close", say("libraryCancel", title), cancel)],
  });
}

const whole = (text) => text && h("span.whole", {}, text);

function fileRow(project, file, reload) {
  const tables = Object.values(file.columns ?? {}).map((columns) => Object.keys(columns).length);
  const shape =
    tables.length > 1
      ? say("libraryTables", count(tables.length))
      : tables[0] && say(tables[0] === 1 ? "oneColumn" : "columns", count(tables[0]));
  return row({
    symbol: tables.length ? "table" : "file",
    title: visible(file.name),
    details: [...[size(file.size), shape, say("version", file.version)].map(whole), byline(file.author, file.created)],
    onclick: () => openFile(project, file.name, reload),
    tools: fileTools(project, file, null, reload),
  });
}

/** Builds the buttons that download and delete one `version` of a file, or with null the file as a whole. */
function fileTools(project, { name }, version, onDeleted) {
  const label = version ? say("libraryVersionOf", visible(name), version) : visible(name);
  const download = iconButton("download", say("download", label), async () => {
    if (download.ariaBusy) return;
    fill(download, icon("busy")).ariaBusy = "true";
    await attempt(async () => save(await bytes(contentPath(project, name, version)), visible(name.split("/").at(-1))));
    fill(download, icon("download")).ariaBusy = null;
  });
  const remove = async () => {
    const words = version ? "libraryDeleteVersion" : "libraryDelete";
    if (!(await confirmed(say(`${words}Title`), say(`${words}Hint`, label), say("delete")))) return;
    await request(contentPath(project, name, version), { method: "DELETE" });
    announce(say("libraryDeleted", label));
    await onDeleted();
  };
  return [download, may(project, "editor") && iconButton("trash", say("deleteNamed", label), () => attempt(remove))];
}

function openFile(project, name, onChange) {
  // Next month's file seldom has this month's name.
  const onChosen = (file) => {
    dialog.close();
    addToLibrary(project, [{ name, file }]);
  };
  const renew = button("plain", say("libraryNewVersion"), () => chooseLike(name, onChosen), "upload");
  const content = loaded(async () => {
    const { versions } = await json(`${projectPath(project.id)}/versions/${namePath(name)}`);
    const onDeleted = () => Promise.all([onChange(), versions.length > 1 ? content.reload() : dialog.close()]);
    const rows = versions.map((file) =>
      row({
        title: say("version", file.version),
        details: [whole(size(file.size)), byline(file.author, file.created)],
        tools: fileTools(project, file, versions.length > 1 ? file.version : null, onDeleted),
      }),
    );
    const { columns } = versions[0];
    const tables = Object.entries(columns ?? {}).map(([title, types], at) => {
      const list = Object.entries(types).map(([name, type]) => ({ name, type }));
      return columnList(title || name, list, at === 0);
    });
    return [
      h("h3", {}, say("libraryVersions")),
      h("ul.rows", {}, rows),
      may(project, "editor") && h("div.toolbar", {}, renew),
      (tables.length > 0 || !columns) && h("h3", {}, say("libraryColumns")),
      columns ? tables : h("p.soft", {}, say("libraryUnread")),
    ];
  });
  const dialog = openDialog("medium", visible(name), content);
}
