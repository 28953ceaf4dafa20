// What a conversation shows before its first question.

import { json, projectPath } from "./api.js";
import { button, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { projectAddress } from "./parts.js";
import { newProject } from "./project.js";
import { count, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  projectPitch: ["Will you ask this again next month?", "下个月还要问同样的问题？"],
  projectPitchAction: ["Keep files and definitions in a project", "用项目保存文件和定义"],
  projectStarts: ["This conversation starts with what the project has:", "这个对话自带项目中的以下内容："],
  projectBare: [
    "This project has no files or notes yet. What you add to it is there for every new conversation.",
    "这个项目还没有文件或笔记。添加之后，每个新对话都可以使用。",
  ],
  projectMoreFiles: ["and {} more", "另有 {} 项"],
  projectOneNote: ["{} note", "{} 条笔记"],
  projectNotes: ["{} notes", "{} 条笔记"],
  projectOwnFiles: ["A file that you attach here stays in this conversation.", "在这里添加的文件只属于当前对话。"],
});

const MAX_NAMED = 6;

export function welcome({ app, composer, projectId }) {
  const heading = h("h2", {}, say("welcome"));
  if (projectId) return h("div.welcome", {}, heading, startsWith(projectId));
  const zone = [icon("upload"), h("b", {}, say("dropZone")), h("small", {}, say("fileKinds"))];
  return h(
    "div.welcome",
    {},
    heading,
    h("p.soft", {}, say("welcomeHint")),
    h("button.zone", { type: "button", onclick: () => composer.pick() }, zone),
    h("small.pitch", {}, say("projectPitch"), " ", button("link", say("projectPitchAction"), () => newProject(app))),
  );
}

/** Lists the project's files, sources and notes. If they cannot be fetched, the first question will tell why. */
function startsWith(id) {
  const place = h("div.stack");
  const chip = (tab, symbol, text) =>
    h("li", {}, h("a.chip", { href: projectAddress(id, tab) }, icon(symbol), h("span.name", {}, visible(text))));
  const show = ([{ files }, { datasets, databases }, { notes }]) => {
    const data = [
      ...databases.filter(({ chosen }) => chosen).map(({ name }) => chip("library", "database", name)),
      ...datasets.filter(({ chosen }) => chosen).map(({ name }) => chip("library", "folder", name)),
      ...files.map(({ name }) => chip("library", "file", name)),
    ];
    const chips = [
      ...data.slice(0, MAX_NAMED),
      data.length > MAX_NAMED && chip("library", "plus", say("projectMoreFiles", count(data.length - MAX_NAMED))),
      notes.length > 0 &&
        chip("notes", "note", say(notes.length === 1 ? "projectOneNote" : "projectNotes", count(notes.length))),
    ].filter(Boolean);
    fill(
      place,
      h("p.soft", {}, say(chips.length ? "projectStarts" : "projectBare")),
      h("ul.chips", {}, chips.length ? chips : chip("library", "folder", say("tab_library"))),
      h("small", {}, say("projectOwnFiles")),
    );
  };
  Promise.all(["files", "sources", "notes"].map((part) => json(`${projectPath(id)}/${part}`))).then(show, () => {});
  return place;
}
