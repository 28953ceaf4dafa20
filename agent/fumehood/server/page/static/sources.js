// The datasets and databases that a project has chosen from the policy's, and their tables.

import { json, projectPath, request } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, h } from "./dom.js";
import { formDialog, loaded, may, row, section } from "./parts.js";
import { count, size, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  sources: ["Datasets and databases", "数据集和数据库"],
  source_datasets: ["Dataset", "数据集"],
  source_databases: ["Database", "数据库"],
  sourceChoose: ["Choose", "选择"],
  sourceNone: [
    "This project uses none of the server’s datasets and databases. An owner can choose some.",
    "这个项目尚未使用服务器上的任何数据集或数据库。所有者可以进行选择。",
  ],
  sourceHint: [
    "New conversations can use those that you choose. A member whose role may not read one sees nothing of it.",
    "新对话可以使用你选中的数据源。角色无权读取某个数据源的成员，不会看到它的任何内容。",
  ],
  sourceOneFile: ["{} file", "{} 个文件"],
  sourceFiles: ["{} files", "{} 个文件"],
  sourceTables: ["See its tables", "查看其中的表"],
  sourceNoTables: ["It has no table that you may read.", "其中没有你可以读取的表。"],
});

const SYMBOLS = { databases: "database", datasets: "folder" };

/** Builds the section, which is empty if the person's role has no source to choose. */
export function sourcesSection(project) {
  const place = loaded(async () => {
    const listing = await json(`${projectPath(project.id)}/sources`);
    const sources = Object.keys(SYMBOLS).flatMap((kind) => listing[kind].map((source) => ({ ...source, kind })));
    const rows = sources.filter(({ chosen }) => chosen).map((source) => sourceRow(project, source));
    const choose = button("plain", say("sourceChoose"), () => chooseSources(project, sources, place.reload));
    const list = rows.length ? h("ul.rows", {}, rows) : h("p.soft", {}, say("sourceNone"));
    return sources.length > 0 && section(say("sources"), may(project, "owner") && choose, list);
  });
  return place;
}

function sourceRow(project, { kind, name, description, files, size: bytes }) {
  const extent = files != null && [say(files === 1 ? "sourceOneFile" : "sourceFiles", count(files)), size(bytes)];
  return row({
    symbol: SYMBOLS[kind],
    title: visible(name),
    details: [say(`source_${kind}`), ...(extent || []), description && visible(description)],
    tools: kind === "databases" && button("quiet", say("sourceTables"), () => openDatabase(project, name)),
  });
}

function chooseSources(project, sources, onChosen) {
  const boxes = sources.map(({ chosen }) => h("input", { type: "checkbox", checked: chosen }));
  const choices = sources.map(({ kind, name, description }, at) => {
    const about = [say(`source_${kind}`), description && visible(description)].filter(Boolean).join(" · ");
    return h("label.choice", {}, boxes[at], h("span", {}, visible(name), " ", h("small", {}, about)));
  });
  const submit = async () => {
    const body = { datasets: [], databases: [] };
    sources.forEach(({ kind, name }, at) => boxes[at].checked && body[kind].push(name));
    await request(`${projectPath(project.id)}/sources`, { method: "PUT", body });
    await onChosen();
  };
  formDialog("medium", say("sources"), say("save"), submit, h("p.soft", {}, say("sourceHint")), h("div", {}, choices));
}

function openDatabase(project, name) {
  const content = loaded(async () => {
    const path = `${projectPath(project.id)}/databases/${encodeURIComponent(name)}`;
    const { tables } = await json(path);
    if (!tables.length) return h("p.soft", {}, say("sourceNoTables"));
    // Only the first tables come with their columns.
    const fetched = (table) => async () => (await json(`${path}?${new URLSearchParams({ table })}`)).tables[0].columns;
    return tables.map((table) => columnList(table.name, table.columns ?? fetched(table.name), tables.length === 1));
  });
  openDialog("medium", visible(name), content);
}

/** Builds a table's name, which opens to its `columns`: a list, or a function that fetches one. */
export function columnList(title, columns, isOpen) {
  const isKnown = Array.isArray(columns);
  const counted = isKnown && say(columns.length === 1 ? "oneColumn" : "columns", count(columns.length));
  const item = ({ name, type, description }) =>
    h(
      "li",
      {},
      h("span", { dir: "auto" }, visible(name), description && h("small", {}, ` ${visible(description)}`)),
      h("code", {}, visible(type ?? "")),
    );
  const list = async () => h("ul", {}, (isKnown ? columns : await columns()).map(item));
  const summary = h("summary", {}, h("b", {}, visible(title)), " ", h("small", {}, counted));
  const details = h("details.schema", { open: isOpen }, summary);
  details.addEventListener("toggle", () => details.append(loaded(list)), { once: true });
  return details;
}
