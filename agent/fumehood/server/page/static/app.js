// The frame around the conversations and the projects. The address says what is shown:
// `#c=ID` a conversation, `#p=ID/TAB/...` a project, `#p=ID/new` a new conversation in it, and `#shared`.

import { conversationPath, json, request } from "./api.js";
import { acceptFiles } from "./attaching.js";
import { Chat } from "./chat.js";
import { attempt, confirmed, openDialog } from "./dialogs.js";
import { announce, button, fill, h } from "./dom.js";
import { showFiles } from "./downloads.js";
import { icon } from "./icons.js";
import { outageBanner } from "./outage.js";
import { may, projectAddress } from "./parts.js";
import { ProjectView, SharedView } from "./project.js";
import { openReport } from "./report.js";
import { openSaveAnalysis } from "./saving.js";
import { openShare } from "./sharing.js";
import { Sidebar } from "./sidebar.js";
import { visible } from "./text.js";
import { transfers } from "./transfers.js";
import { say } from "./words.js";

const MAX_TITLE = 200;

/** The key of a chat that is not yet begun. No id has a slash. */
const unbegun = (projectId) => `new/${projectId ?? ""}`;

export class App {
  /** The projects of which the person is a member. */
  projects = [];
  /** The current chat, and any that is working or has a draft, by id. */
  #chats = new Map();
  /** What is on the stage: a `Chat`, a `ProjectView` or a `SharedView`. */
  #view = null;
  #projectLoads = { begun: 0, shown: 0 };
  #stage = h("div.stage");
  #title = h("h1");
  #crumb = h("a.crumb");
  #skip = button("skip", say("skip"), () => this.#view.focus());
  #files = this.#action("files", "folder", showFiles);
  #report = this.#action("report", "report", openReport);
  #save = this.#action("saveAnalysis", "analysis", (chat) => openSaveAnalysis(this, chat));
  #share = this.#action("share", "share", (chat) => openShare(this, chat));

  constructor() {
    this.sidebar = new Sidebar(this);
    const banner = outageBanner(() => {
      for (const chat of this.#chats.values()) chat.composer.showProblem(null);
      this.#refresh();
    });
    const heading = h("div.heading", {}, this.#crumb, this.#title);
    const bar = h("header.bar", {}, this.sidebar.opener, heading, this.#files, this.#report, this.#save, this.#share);
    this.main = h("main", {}, bar, banner, this.#stage);
    const drop = acceptFiles(() => (this.element.isConnected && this.#view.dropTarget) || null);
    this.element = h("div.app", {}, this.#skip, this.sidebar.element, this.main, drop);
    document.addEventListener(
      "visibilitychange",
      () => document.hidden || !this.element.isConnected || this.#refresh(),
    );
    addEventListener("beforeunload", (event) => {
      const chips = [...this.#chats.values()].flatMap((chat) => [...chat.composer.chips.values()]);
      if ([...chips, ...transfers].some((each) => each.isUploading)) event.preventDefault();
    });
  }

  get #chat() {
    return this.#view instanceof Chat ? this.#view : null;
  }

  start(root, me) {
    this.me = me;
    this.sidebar.showAccount(me);
    fill(root, this.element);
    this.route();
    this.#refresh();
  }

  route() {
    const [projectId, ...rest] = projectParts(location.hash);
    this.#view = this.#viewAt(projectId, rest[0]);
    for (const [key, chat] of this.#chats) {
      if (chat !== this.#chat && !chat.isBusy && chat.composer.isEmpty) this.#forget(key);
    }
    // Putting it there again would take the focus from the tab that was just chosen.
    if (this.#stage.firstChild !== this.#view.element) fill(this.#stage, this.#view.element);
    this.sidebar.close();
    this.#view.show(rest);
    this.changed();
  }

  open(address) {
    if (address !== location.hash) history.pushState(null, "", location.pathname + address);
    this.route();
  }

  /** Opens a conversation, or with null a new one, and puts any `text` in its composer. */
  go(id, { text } = {}) {
    this.open(id ? `#c=${id}` : "");
    if (text) this.#chat.composer.text = text;
  }

  project(id) {
    return this.projects.find((project) => project.id === id);
  }

  async refreshProjects() {
    const load = ++this.#projectLoads.begun;
    const { projects } = await json("/v1/projects");
    if (load < this.#projectLoads.shown) return;
    this.#projectLoads.shown = load;
    if (JSON.stringify(projects) === JSON.stringify(this.projects)) return;
    this.projects = projects;
    this.sidebar.showProjects(projects);
    this.changed();
  }

  /** Handles a new conversation getting its id. */
  begun(chat) {
    this.#chats.delete(unbegun(chat.projectId));
    this.#chats.set(chat.id, chat);
    if (chat === this.#chat) history.pushState(null, "", `#c=${chat.id}`);
  }

  /** Brings the frame up to date with the conversations. */
  changed() {
    const { title } = this.#view;
    const { id, exists, hasTurns, isMine, project } = this.#chat ?? {};
    this.#title.textContent = visible(title || say(id && !exists ? "conversation" : "newConversation"));
    document.title = title ? `${visible(title).slice(0, 80)} · fumehood` : "fumehood";
    this.#skip.textContent = say(isMine ? "skip" : "skipToContent");
    this.#crumb.hidden = !project;
    if (project) {
      const name = visible(project.name);
      Object.assign(this.#crumb, { href: projectAddress(project.id), title: say("projectOpen", name) });
      fill(this.#crumb, icon("project"), h("span.name", {}, name));
    }
    this.#files.hidden = !exists;
    this.#report.hidden = !hasTurns;
    this.#share.hidden = !(hasTurns && isMine);
    this.#save.hidden = this.#share.hidden || (project !== undefined && !may(project, "editor"));
    this.sidebar.mark(id, (each) => this.#chats.get(each)?.activity);
  }

  /** Opens a branch of a chat, from `{ turn }` or `{ before }`, and asks `question` there if one is given. */
  async branch(chat, point, question) {
    const { id } = await json(`${conversationPath(chat.id)}/branch`, { method: "POST", body: point });
    // Two conversations of one name could not be told apart in the list.
    await this.#setTitle(id, this.sidebar.unusedTitle(chat.title));
    this.go(id);
    announce(say("branchMade"));
    if (!question) return;
    this.#chat.composer.text = question;
    this.#chat.work("question", { question });
  }

  rename(id, title) {
    const field = h("input.field", { value: title, maxlength: MAX_TITLE, "aria-label": say("title") });
    const onsubmit = async (event) => {
      event.preventDefault();
      if (await attempt(() => this.#setTitle(id, field.value))) dialog.close();
    };
    const cancel = button("plain", say("cancel"), () => dialog.close());
    const actions = h("div.actions", {}, cancel, h("button.primary", {}, say("rename")));
    const dialog = openDialog("narrow", say("renameTitle"), h("form", { onsubmit }, field, actions));
    field.select();
    field.focus();
  }

  async remove(id, title) {
    if (!(await confirmed(say("deleteTitle"), say("deleteHint", title), say("delete")))) return;
    await request(conversationPath(id), { method: "DELETE" }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    this.#forget(id);
    if (id === this.#chat?.id) {
      history.replaceState(null, "", location.pathname);
      this.route();
    }
    announce(say("deleted"));
    this.#view.conversationsChanged?.();
    await this.sidebar.refresh();
    this.sidebar.focus();
  }

  /** Builds a button of the top bar. A narrow screen shows only its icon. */
  #action(word, symbol, action) {
    const control = button("plain", say(word), () => attempt(() => action(this.#chat)), symbol);
    return Object.assign(control, { title: say(word) });
  }

  #viewAt(projectId, tab) {
    if (location.hash === "#shared") return new SharedView(this);
    if (projectId && tab !== "new") {
      const isShown = this.#view instanceof ProjectView && this.#view.id === projectId;
      return isShown ? this.#view : new ProjectView(this, projectId);
    }
    const id = /^#c=([\w-]+)$/.exec(location.hash)?.[1] ?? null;
    const key = id ?? unbegun(projectId);
    if (!this.#chats.has(key)) this.#chats.set(key, new Chat(this, id, projectId));
    return this.#chats.get(key);
  }

  async #setTitle(id, title) {
    const renamed = await json(conversationPath(id), { method: "PATCH", body: { title } });
    if (this.#chats.has(id)) this.#chats.get(id).title = renamed.title;
    this.#view.conversationsChanged?.();
    await this.sidebar.refresh();
  }

  #forget(id) {
    this.#chats.get(id)?.dispose();
    this.#chats.delete(id);
  }

  async #refresh() {
    this.sidebar.refresh();
    this.#chat?.refresh();
    // A project's own screen reports the failure, and conversations work without the list.
    this.refreshProjects().catch(() => {});
    this.model = await json("/page/model").catch(() => this.model);
    for (const chat of this.#chats.values()) chat.composer.showModel(this.model);
  }
}

/** Returns the parts of a project's address, and none of any other. */
function projectParts(address) {
  try {
    return /^#p=[\w-]+(\/|$)/.test(address) ? address.slice(3).split("/").map(decodeURIComponent) : [];
  } catch {
    return [];
  }
}
