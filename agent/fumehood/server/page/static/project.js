// The screens that are not a conversation: a project with its tabs, and what others have shared.

import { analysesTab } from "./analyses.js";
import { json, projectPath } from "./api.js";
import { attempt } from "./dialogs.js";
import { button, fill, h, iconButton, notice } from "./dom.js";
import { addToLibrary, libraryTab } from "./library.js";
import { membersTab } from "./members.js";
import { notesTab } from "./notes.js";
import { empty, formDialog, labelled, loaded, may, projectAddress, row, section, when } from "./parts.js";
import { sharedList } from "./sharing.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  projects: ["Projects", "项目"],
  project: ["Project", "项目"],
  projectNew: ["New project", "新建项目"],
  projectCreate: ["Create", "创建"],
  projectHint: [
    "A project keeps files, definitions and saved analyses, for every conversation in it and everyone you add.",
    "项目保存文件、定义和分析，供其中的每个对话和每位成员使用。",
  ],
  projectExample: ["For example, Monthly sales", "例如：月度销售"],
  projectOpen: ["Open the project “{}”", "打开项目“{}”"],
  projectMissingTitle: ["This project is not here.", "找不到这个项目。"],
  projectMissing: [
    "It was deleted, or you are not a member. One of its owners can add you.",
    "它可能已被删除，或你不是其成员。项目所有者可以添加你。",
  ],
  projectYours: ["Your conversations", "你的对话"],
  projectQuietTitle: ["Ask the first question", "提出第一个问题"],
  projectQuiet: [
    "A conversation here starts with the project’s files and notes, and is private until you share it.",
    "这里的对话自带项目的文件和笔记，在你分享之前只有你能看到。",
  ],
  projectAddFiles: ["Add files to the library", "向资料库添加文件"],
  projectDrop: ["Drop to add to the project’s library", "松开即可添加到项目资料库"],
  tab_conversations: ["Conversations", "对话"],
  tab_library: ["Library", "资料库"],
  tab_notes: ["Notes", "笔记"],
  tab_analyses: ["Analyses", "分析"],
  tab_members: ["Members", "成员"],
  sharedWithMe: ["Shared with me", "分享给我的"],
  sharedNothingTitle: ["Nothing yet", "暂无内容"],
  sharedNothing: [
    "Conversations and reports that colleagues share with you will be listed here.",
    "同事分享给你的对话和报告会显示在这里。",
  ],
});

const PAGE = 50;
const TABS = {
  conversations: conversationsTab,
  library: libraryTab,
  notes: notesTab,
  analyses: analysesTab,
  members: membersTab,
};

/** Asks for a name, and makes the project. By default, that is then opened. */
export function newProject(app, onMade = ({ id }) => app.open(projectAddress(id))) {
  const field = h("input.field", { required: true, maxlength: 80, placeholder: say("projectExample") });
  const create = async () => {
    const project = await json("/v1/projects", { method: "POST", body: { name: field.value.toWellFormed() } });
    await app.refreshProjects();
    onMade(project);
  };
  const name = labelled(say("name"), field, say("projectHint"));
  formDialog("narrow", say("projectNew"), say("projectCreate"), create, name);
}

export class ProjectView {
  #app;
  #tab;
  #tabs;
  #port = h("div.port");

  constructor(app, id) {
    this.#app = app;
    this.id = id;
    const links = Object.keys(TABS).map((tab) =>
      h("a", { href: projectAddress(id, tab), "data-tab": tab }, say(`tab_${tab}`)),
    );
    this.#tabs = h("nav.tabs", { "aria-label": say("project") }, links);
    this.element = h("div.place", {}, this.#tabs, this.#port);
  }

  get title() {
    return this.#app.project(this.id)?.name ?? say("project");
  }

  /** Says where dropped files go, if anywhere. */
  get dropTarget() {
    const project = this.#app.project(this.id);
    if (!may(project, "editor") || document.querySelector("dialog")) return null;
    const take = (files) => {
      this.#app.open(projectAddress(this.id, "library"));
      addToLibrary(project, files);
    };
    return { hint: say("projectDrop"), take };
  }

  focus() {
    this.#tabs.querySelector("[aria-current]")?.focus();
  }

  conversationsChanged() {
    if (this.#tab === "conversations") this.show([]);
  }

  show([asked, ...rest]) {
    const tab = Object.hasOwn(TABS, asked) ? asked : "conversations";
    this.#tab = tab;
    for (const link of this.#tabs.children) link.ariaCurrent = link.dataset.tab === tab ? "page" : null;
    const content = loaded(async () => {
      // The person's level may have changed since the last look.
      await this.#app.refreshProjects();
      const project = this.#app.project(this.id);
      this.#tabs.hidden = !project;
      if (!project) return notice("info", say("projectMissingTitle"), say("projectMissing"));
      return TABS[tab](this.#app, project, rest);
    });
    const hadFocus = this.#port.contains(document.activeElement);
    fill(this.#port, h("div.column", {}, content));
    if (hadFocus) content.focus({ preventScroll: true });
  }
}

export class SharedView {
  title = say("sharedWithMe");
  element = h("div.place", { tabindex: -1 });
  #app;

  constructor(app) {
    this.#app = app;
  }

  focus() {
    this.element.focus();
  }

  show() {
    const nothing = empty("share", say("sharedNothingTitle"), say("sharedNothing"));
    fill(this.element, h("div.port", {}, h("div.column.received", {}, sharedList(this.#app, null), nothing)));
  }
}

function conversationsTab(app, project) {
  const open = (tab) => () => app.open(projectAddress(project.id, tab));
  const start = () => button("primary", say("newConversation"), open("new"), "plus");
  let limit = PAGE;
  const list = loaded(async () => {
    const query = new URLSearchParams({ project: project.id, limit });
    const { conversations } = await json(`/v1/conversations?${query}`);
    if (!conversations.length) {
      const { files } = await json(`${projectPath(project.id)}/files`);
      const add = may(project, "editor") && button("plain", say("projectAddFiles"), open("library"), "upload");
      return empty("chat", say("projectQuietTitle"), say("projectQuiet"), start(), !files.length && add);
    }
    const rows = conversations.map(({ id, title, updated }) => {
      const name = visible(title || say("untitled"));
      const tools = iconButton("trash", say("deleteNamed", name), () => attempt(() => app.remove(id, name)));
      return row({ symbol: "chat", title: name, details: [when(updated)], href: `#c=${id}`, tools });
    });
    const more = () => {
      limit += PAGE;
      list.reload();
    };
    return section(
      say("projectYours"),
      start(),
      h("ul.rows", {}, rows),
      rows.length === limit && button("quiet", say("more"), more),
    );
  });
  return [list, sharedList(app, project)];
}
