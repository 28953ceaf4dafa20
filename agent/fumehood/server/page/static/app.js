// The frame around the conversations. The address says which one is shown.

import { conversationPath, json, request } from "./api.js";
import { acceptFiles } from "./attaching.js";
import { Chat } from "./chat.js";
import { attempt, confirmed } from "./dialogs.js";
import { announce, button, fill, h } from "./dom.js";
import { downloadExport, showFiles } from "./downloads.js";
import { outageBanner } from "./outage.js";
import { Sidebar } from "./sidebar.js";
import { visible } from "./text.js";
import { say } from "./words.js";

export class App {
  /** The current chat, and any that is working or has a draft, by id. One not yet begun is under null. */
  #chats = new Map();
  #chat = null;
  #stage = h("div.stage");
  #title = h("h1");
  #files = button("plain", say("files"), () => attempt(() => showFiles(this.#chat)), "folder");
  #report = button("plain", say("report"), () => attempt(() => downloadExport(this.#chat, "html")), "report");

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
      if ([...this.#chats.values()].some((chat) => chat.isBusy)) event.preventDefault();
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
    const { id, title, hasTurns } = this.#chat;
    this.#title.textContent = visible(title || say(id ? "conversation" : "newConversation"));
    document.title = title ? `${visible(title).slice(0, 80)} · fumehood` : "fumehood";
    this.#files.hidden = !this.#chat.exists;
    this.#report.hidden = !hasTurns;
    this.sidebar.mark(id, (each) => this.#chats.get(each)?.activity);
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
