// The projects, the list of conversations with its search, and who is signed in. On a narrow screen it is a drawer.

import { json } from "./api.js";
import { attempt } from "./dialogs.js";
import { button, fill, h, iconButton } from "./dom.js";
import { icon } from "./icons.js";
import { personName, projectAddress } from "./parts.js";
import { newProject } from "./project.js";
import { signOut } from "./session.js";
import { visible } from "./text.js";
import { toggleTheme } from "./theme.js";
import { say } from "./words.js";

const PAGE = 50;
const DAY = 86_400_000;
const SEARCH_AFTER = 200;
const POLL_EVERY = 5000;
const MAX_STEM = 190;

export class Sidebar {
  #app;
  #conversations = [];
  #refreshes = 0;
  #timers = new Map();
  #search = h("input.field", {
    type: "search",
    maxlength: 200,
    "aria-label": say("searchConversations"),
    placeholder: say("searchConversations"),
    oninput: () => this.#refreshAfter(SEARCH_AFTER),
  });
  #list = h("nav", { "aria-label": say("conversations") });
  #projectList = h("ul", {}, h("li", {}, button("add", say("projectNew"), () => newProject(this.#app), "plus")));
  #projects = h(
    "div.projects",
    { role: "navigation", "aria-label": say("projects") },
    h("ul", {}, this.#place("#shared", "people", say("sharedWithMe"))),
    h("h2", {}, say("projects")),
    this.#projectList,
  );
  #account = h("footer");
  #new = button("new", say("newConversation"), () => this.#app.go(null), "plus");
  opener = iconButton("menu", say("conversations"), () => this.#setOpen(true));

  constructor(app) {
    this.#app = app;
    const closer = iconButton("close", say("close"), () => this.close());
    const brand = h("div.brand", {}, h("span.logo", {}, icon("logo")), h("b", {}, "fumehood"), closer);
    const onkeydown = ({ key }) => key === "Escape" && this.close();
    const lists = h("div.lists", {}, this.#projects, this.#list);
    const panel = h("aside", { onkeydown }, brand, this.#new, this.#search, lists, this.#account);
    this.element = h(
      "div.sidebar",
      { onclick: ({ target }) => target === this.element && this.close() },
      panel,
    );
    for (const each of [this.opener, closer]) each.classList.add("narrow-only");
    matchMedia("(max-width: 800px)").addEventListener("change", () => this.close());
  }

  focus() {
    this.#new.focus();
  }

  close() {
    if (this.element.classList.contains("open")) this.#setOpen(false);
  }

  async refresh() {
    const refresh = ++this.#refreshes;
    try {
      const page = await this.#page(0, Math.max(PAGE, this.#conversations.length));
      if (refresh === this.#refreshes) this.#show([], page);
    } catch {
      if (!this.#conversations.length)
        fill(
          this.#list,
          button("quiet", say("retry"), () => this.refresh()),
        );
    }
  }

  showProjects(projects) {
    // The button stays, since a dialog that it opened gives the focus back to it.
    const [adder, ...old] = this.#projectList.children;
    for (const each of old) each.remove();
    adder.after(...projects.map(({ id, name }) => this.#place(projectAddress(id), "project", visible(name), id)));
  }

  /** Marks what is shown, and the conversations for whose id `activityOf` gives `working` or `waiting`. */
  mark(current, activityOf) {
    for (const link of this.#projects.querySelectorAll("a"))
      link.ariaCurrent = link.hash === location.hash.split("/")[0] ? "page" : null;
    for (const link of this.#list.querySelectorAll("a")) {
      link.ariaCurrent = link.dataset.id === current ? "page" : null;
      const listed = this.#conversations.find(({ id }) => id === link.dataset.id);
      link.dataset.activity = activityOf(link.dataset.id) ?? listed?.activity ?? "";
    }
  }

  /** Numbers a title so that no listed conversation has it. The number leads, since the list cuts titles short. */
  unusedTitle(title) {
    const stem = [...title.replace(/^\(\d+\) /, "")].slice(0, MAX_STEM).join("");
    let number = 2;
    while (this.#conversations.some((each) => each.title === `(${number}) ${stem}`)) number += 1;
    return `(${number}) ${stem}`;
  }

  #refreshAfter(delay) {
    clearTimeout(this.#timers.get(delay));
    this.#timers.set(delay, setTimeout(() => document.hidden || this.refresh(), delay));
  }

  async #page(offset, limit = PAGE) {
    const search = this.#search.value.trim();
    const query = new URLSearchParams(search ? { limit, offset, search } : { limit, offset });
    return (await json(`/v1/conversations?${query}`)).conversations;
  }

  #show(earlier, page) {
    // Work that another tab began sends this one no events.
    if (page.some(({ activity }) => activity)) this.#refreshAfter(POLL_EVERY);
    this.#projects.hidden = Boolean(this.#search.value.trim());
    const row = this.#list.contains(document.activeElement) && document.activeElement.closest("li");
    const [focused, place] = row ? [row.firstChild.dataset.id, [...row.children].indexOf(document.activeElement)] : [];
    this.#conversations = [...new Map([...earlier, ...page].map((each) => [each.id, each])).values()];
    const groups = [...Map.groupBy(this.#conversations, ({ updated }) => ageOf(updated))];
    const more = async () => {
      const last = this.#conversations.length - 1;
      this.#show(this.#conversations, await this.#page(last + 1));
      this.#list.querySelectorAll("a")[last].focus();
    };
    fill(
      this.#list,
      groups.map(([age, group]) => [
        h("h2", {}, say(age)),
        h(
          "ul",
          {},
          group.map((each) => this.#row(each)),
        ),
      ]),
      !groups.length && h("p.soft", {}, say(this.#search.value.trim() ? "noneFound" : "noConversations")),
      page.length >= PAGE && button("quiet", say("more"), () => attempt(more)),
    );
    if (focused) this.#list.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.parentNode.children[place].focus();
    this.#app.changed();
  }

  #place(href, symbol, name, projectId) {
    const attributes = { href, title: name, "data-project": projectId, onclick: () => this.close() };
    return h("li", {}, h("a", attributes, icon(symbol), h("span", {}, name)));
  }

  #row({ id, title }) {
    const name = visible(title || say("untitled"));
    const onclick = ({ currentTarget }) => currentTarget.ariaCurrent && this.close();
    const link = h(
      "a",
      { href: `#c=${id}`, "data-id": id, title: name, onclick },
      h("span", {}, name),
      icon("busy"),
      icon("shield"),
    );
    return h(
      "li",
      {},
      link,
      iconButton("edit", say("renameNamed", name), () => this.#app.rename(id, title)),
      iconButton("trash", say("deleteNamed", name), () => attempt(() => this.#app.remove(id, name))),
    );
  }

  showAccount({ name: caller, role, key }) {
    const name = personName(caller);
    const theme = iconButton("moon", say("theme"), toggleTheme);
    theme.append(icon("sun"));
    fill(
      this.#account,
      h("span.avatar", { "aria-hidden": "true" }, [...name][0].toUpperCase()),
      h("span.who", {}, h("b", {}, name), role && h("small", {}, role)),
      theme,
      key && iconButton("leave", say("signOut"), signOut),
    );
  }

  #setOpen(isOpen) {
    this.element.classList.toggle("open", isOpen);
    this.#app.main.inert = isOpen;
    (isOpen ? this.#new : this.opener).focus();
  }
}

function ageOf(time) {
  const sinceMidnight = new Date(time) - new Date().setHours(0, 0, 0, 0);
  return sinceMidnight >= 0 ? "today" : sinceMidnight >= -7 * DAY ? "week" : "older";
}
