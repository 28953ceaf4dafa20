// The frame around the conversations. The address says which one is shown.

import { conversationPath, json, request } from "./api.js";
import { acceptFiles } from "./attaching.js";
import { Chat } from "./chat.js";
import { attempt, confirmed, openDialog } from "./dialogs.js";
import { announce, button, fill, h } from "./dom.js";
import { showFiles } from "./downloads.js";
import { outageBanner } from "./outage.js";
import { openReport } from "./report.js";
import { Sidebar } from "./sidebar.js";
import { visible } from "./text.js";
import { say } from "./words.js";

const MAX_TITLE = 200;

export class App {
  /** The current chat, and any that is working or has a draft, by id. One not yet begun is under null. */
  #chats = new Map();
  #chat = null;
  #stage = h("div.stage");
  #title = h("h1");
  #files = button("plain", say("files"), () => attempt(() => showFiles(this.#chat)), "folder");
  #report = button("plain", say("report"), () => attempt(() => openReport(this.#chat)), "report");

  constructor() {
    this.sidebar = new Sidebar(this);
    const banner = outageBanner(() => {
      for (const chat of this.#chats.values()) chat.composer.showProblem(null);
      this.#refresh();
    });
    const bar = h("header.bar", {}, this.sidebar.opener, this.#title, this.#files, this.#report);
    this.main = h("main", {}, bar, banner, this.#stage);
    const skip = button("skip", say("skip"), () => this.#chat.composer.focus());
    const drop = acceptFiles((files) => this.element.isConnected && this.#chat.composer.add(files));
    this.element = h("div.app", {}, skip, this.sidebar.element, this.main, drop);
    document.addEventListener(
      "visibilitychange",
      () => document.hidden || !this.element.isConnected || this.#refresh(),
    );
    addEventListener("beforeunload", (event) => {
      const chips = [...this.#chats.values()].flatMap((chat) => [...chat.composer.chips.values()]);
      if (chips.some((chip) => chip.isUploading)) event.preventDefault();
    });
  }

  start(root, me) {
    this.me = me;
    this.sidebar.showAccount(me);
    fill(root, this.element);
    this.route();
    this.#refresh();
  }

  route() {
    const id = /^#c=([\w-]+)$/.exec(location.hash)?.[1] ?? null;
    if (!this.#chats.has(id)) this.#chats.set(id, new Chat(this, id));
    this.#chat = this.#chats.get(id);
    for (const [key, chat] of this.#chats) {
      if (chat !== this.#chat && !chat.isBusy && chat.composer.isEmpty) this.#forget(key);
    }
    fill(this.#stage, this.#chat.element);
    this.sidebar.close();
    this.#chat.show();
    this.changed();
  }

  go(id) {
    const address = id ? `#c=${id}` : "";
    if (address !== location.hash) history.pushState(null, "", location.pathname + address);
    this.route();
  }

  /** Handles a new conversation getting its id. */
  begun(chat) {
    this.#chats.delete(null);
    this.#chats.set(chat.id, chat);
    if (chat === this.#chat) history.pushState(null, "", `#c=${chat.id}`);
  }

  /** Brings the frame up to date with the conversations. */
  changed() {
    const { id, title, exists, hasTurns } = this.#chat;
    this.#title.textContent = visible(title || say(id && !exists ? "conversation" : "newConversation"));
    document.title = title ? `${visible(title).slice(0, 80)} · fumehood` : "fumehood";
    this.#files.hidden = !exists;
    this.#report.hidden = !hasTurns;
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
    if (id === this.#chat.id) {
      history.replaceState(null, "", location.pathname);
      this.route();
    }
    announce(say("deleted"));
    await this.sidebar.refresh();
    this.sidebar.focus();
  }

  async #setTitle(id, title) {
    const renamed = await json(conversationPath(id), { method: "PATCH", body: { title } });
    if (this.#chats.has(id)) this.#chats.get(id).title = renamed.title;
    await this.sidebar.refresh();
  }

  #forget(id) {
    this.#chats.get(id)?.dispose();
    this.#chats.delete(id);
  }

  async #refresh() {
    this.sidebar.refresh();
    this.#chat.refresh();
    this.model = await json("/page/model").catch(() => this.model);
    for (const chat of this.#chats.values()) chat.composer.showModel(this.model);
  }
}
