// The grid: a table of any size that sorts, filters, copies and downloads. The server does that work.

import { json, request } from "./api.js";
import { showCopied } from "./copying.js";
import { attempt, openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { save } from "./files.js";
import { icon } from "./icons.js";
import { Sheet } from "./sheet.js";
import { count, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  searchRows: ["Search all columns", "搜索所有列"],
  copyRows: ["Copy these rows", "复制这些行"],
  saveRows: ["Save these rows as CSV", "将这些行保存为 CSV"],
  clearView: ["Clear", "清除"],
  matchingRows: ["{} of {} rows", "{} 行（共 {} 行）"],
  fileTables: ["Tables in this file", "此文件中的表格"],
  partTitle: ["This is not the whole table.", "这不是完整的表格。"],
  someRows: ["It has {} of the {} rows.", "这里有 {} 行，原表共 {} 行。"],
  firstRows: ["It has the first {} rows, and there are more.", "这里只有前 {} 行，后面还有更多。"],
  someColumns: ["{} columns are left out.", "有 {} 列未包含。"],
  partHint: [
    "Sorting, filters and downloads cover only this part. For all of it, ask for a file.",
    "排序、筛选和下载只涉及这一部分。如需完整数据，请让它保存为文件。",
  ],
  howRead: ["How this was read", "读取方式说明"],
  tooManyToCopy: ["Too much to copy.", "内容太多，无法复制。"],
  copyLimit: ["Filter it down to {} rows, or save it as CSV.", "请筛选到 {} 行以内，或保存为 CSV。"],
  filterHint: [
    "Type part of a value, or =5, !=5, >5, <=2025-03, 1..9. Only = finds empty cells.",
    "可输入值的一部分，或 =5、!=5、>5、<=2025-03、1..9。只输入 = 可找出空值。",
  ],
  badFilter: ["Check the filter.", "请检查筛选条件。"],
});

const MAX_COPIED_CELLS = 1_000_000;
const MAX_CACHED_CELLS = 500_000;
const WINDOW_CELLS = 20_000;
const TYPING_MS = 250;
const OPERATOR = /^(<=|>=|!=|<>|=|<|>|≤|≥|≠)\s*(.*)$/;
const SPELLINGS = { "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=" };
const WIDE_SIGNS = /^[＜＞＝！]+/;

/** Opens a table in a dialog. `source` names it to the route at `path`. */
export function openGrid(title, path, source, ...tools) {
  const grid = new Grid(path, source);
  const dialog = openDialog("full", title, grid.element);
  dialog.querySelector("h2").after(...tools);
  dialog.addEventListener("close", () => grid.close());
}

/** Turns what was typed under a column's name into the route's filters. */
function filtersOf(typed, column, kind) {
  const text = typed.trim().replace(WIDE_SIGNS, (signs) => signs.normalize("NFKC"));
  const [, sign, value] = OPERATOR.exec(text) ?? [];
  const operator = SPELLINGS[sign] ?? sign;
  if (operator && value) return [{ column, operator, value }];
  if (operator === "=" || operator === "!=")
    return [{ column, operator: operator === "=" ? "missing" : "present" }];
  if (operator || !text) return [];
  const ends = text.split("..").map((end) => end.trim());
  if (kind === "text" || ends.length !== 2) return [{ column, value: text }];
  return ends.flatMap((value, at) => (value ? [{ column, operator: at ? "<=" : ">=", value }] : []));
}

class Grid {
  #path;
  #source;
  #view;
  #table = null;
  #rows = new Map();
  #sheet = null;
  #typed = new Map();
  #timer;
  #isFetching = false;
  #isStale = true;
  #closing = new AbortController();
  #parts = h("div.parts", { role: "group", "aria-label": say("fileTables"), hidden: true });
  #notices = h("div.remarks");
  #problem = h("div.remarks");
  #place = h("div.place");
  #size = h("span.size");
  #value = h("span.value");
  #clear = button("quiet", say("clearView"), () => this.#reset());
  #search = h("input", {
    type: "search",
    maxlength: 200,
    placeholder: say("searchRows"),
    "aria-label": say("searchRows"),
    oninput: (event) => this.#afterTyping(event),
    oncompositionend: (event) => this.#afterTyping(event),
  });

  constructor(path, source) {
    this.#path = path;
    const copy = iconButton("copy", say("copyRows"), () => attempt(() => this.#copy(copy)));
    const download = button("plain", "CSV", () => attempt(() => this.#download()), "download");
    download.title = download.ariaLabel = say("saveRows");
    this.element = h(
      "div.grid",
      {},
      this.#parts,
      h(
        "div.controls",
        {},
        h("label", {}, icon("search"), this.#search),
        this.#clear,
        navigator.clipboard && copy,
        download,
      ),
      this.#notices,
      this.#problem,
      this.#place,
      h("footer", {}, icon("busy"), this.#size, this.#value, h("span.hint", {}, say("filterHint"))),
    );
    this.#open(source);
  }

  close() {
    clearTimeout(this.#timer);
    this.#closing.abort();
    this.#sheet?.dispose();
  }

  #open(source) {
    this.#sheet?.dispose();
    this.#source = source;
    this.#table = this.#sheet = null;
    for (const each of [this.#notices, this.#size, this.#value]) fill(each);
    fill(this.#place, h("p.waiting", {}, say("loading")));
    this.#reset();
  }

  #reset() {
    if (document.activeElement === this.#clear) this.#search.focus();
    this.#search.value = "";
    this.#typed.clear();
    this.#sheet?.clearFilters();
    this.#change({ sort: [], filters: [], search: "" });
  }

  #afterTyping({ isComposing } = {}) {
    clearTimeout(this.#timer);
    if (isComposing) return;
    this.#timer = setTimeout(() => {
      const kindOf = (column) => this.#table.columns[column].kind;
      const filters = [...this.#typed].flatMap(([column, text]) => filtersOf(text, column, kindOf(column)));
      this.#change({ filters, search: this.#search.value });
    }, TYPING_MS);
  }

  /** A column goes from rising to falling to unsorted. With `isAdded`, the other columns stay. */
  #sortBy(column, isAdded) {
    const old = this.#view.sort.find((each) => each.column === column);
    const next = old?.descending ? [] : [{ column, descending: Boolean(old) }];
    const kept = isAdded ? this.#view.sort.flatMap((each) => (each === old ? next : [each])) : [];
    this.#change({ sort: isAdded && old ? kept : [...kept, ...next] });
  }

  #change(changes) {
    const { sort, filters, search } = (this.#view = { ...this.#view, ...changes });
    this.#clear.hidden = !(sort.length || filters.length || search);
    this.#sheet?.showSort(sort);
    this.#isStale = true;
    this.#fetch();
  }

  /** Fetches until the rows in sight are there. It asks for one window at a time, so typing cannot pile them up. */
  async #fetch() {
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (let offset; (offset = this.#isStale ? 0 : this.#nextOffset()) !== null; ) {
      const [view, isNew] = [this.#view, this.#isStale];
      this.element.ariaBusy = "true";
      try {
        const body = { ...this.#source, ...view, offset, limit: this.#limit };
        const reply = await json(this.#path, { method: "POST", body, signal: this.#closing.signal });
        if (view === this.#view) this.#take(reply, offset, isNew);
      } catch (error) {
        if (view !== this.#view && error.name !== "AbortError") continue;
        if (error.name !== "AbortError") this.#fail(error);
        break;
      }
    }
    this.#isFetching = false;
    this.element.ariaBusy = "false";
  }

  get #limit() {
    return Math.max(Math.min(Math.floor(WINDOW_CELLS / (this.#table?.columns.length || 100)), 200), 10);
  }

  #nextOffset() {
    const missing = this.#sheet.wanted().find((row) => !this.#rows.has(row));
    if (missing === undefined) return null;
    let offset = missing - (missing % this.#limit);
    while (this.#rows.has(offset)) offset++;
    return offset;
  }

  #take(reply, offset, isNew) {
    if (isNew || this.#rows.size * reply.columns.length > MAX_CACHED_CELLS) this.#rows.clear();
    reply.rows.forEach((row, at) => this.#rows.set(offset + at, row));
    const isFirst = !this.#table;
    this.#table = reply;
    this.#isStale = false;
    delete this.element.dataset.failed;
    fill(this.#problem);
    if (isFirst) this.#build(reply);
    this.#sheet.show(reply.matching_rows, isNew);
    if (!isNew) return;
    const { matching_rows: matching, available_rows: available } = reply;
    const all = say(available === 1 ? "oneRow" : "rows", count(available));
    this.#size.textContent =
      matching === available ? all : say("matchingRows", count(matching), count(available));
    announce(this.#size.textContent);
  }

  #fail(error) {
    const isFilter = error.code === "unreadable" && this.#table && this.#view.filters.length > 0;
    const again = button("plain", say("retry"), () => this.#fetch());
    // The rows in sight no longer belong to the filters in sight.
    if (this.#isStale) this.element.dataset.failed = "";
    if (!this.#table) fill(this.#place);
    fill(this.#size);
    fill(
      this.#problem,
      isFilter ? notice("warning", say("badFilter"), visible(error.message)) : failureNotice(error, again),
    );
    if (isFilter) announce(this.#problem.textContent);
  }

  #build({
    columns,
    rows,
    parts,
    notes,
    available_rows: available,
    total_rows: total,
    omitted_columns: omitted,
  }) {
    this.#sheet = new Sheet(columns, rows, {
      rowAt: (row) => this.#rows.get(row),
      onScroll: () => this.#isStale || this.#fetch(),
      onSort: (column, isAdded) => this.#sortBy(column, isAdded),
      onFilter: (column, event) => {
        this.#typed.set(column, event.target.value);
        this.#afterTyping(event);
      },
      onSelect: (text) => (this.#value.textContent = text),
    });
    fill(this.#place, this.#sheet.element);
    this.#sheet.showSort(this.#view.sort);
    if (parts.length > 1 && this.#parts.hidden) this.#showParts(parts);
    const lacks = [
      total === null && say("firstRows", count(available)),
      total > available && say("someRows", count(available), count(total)),
      omitted > 0 && say("someColumns", count(omitted)),
    ].filter(Boolean);
    const texts = (isWarning) =>
      notes.filter((each) => each.is_warning === isWarning).map(({ text }) => visible(text));
    const routine = texts(false).map((text) => h("p", {}, text));
    fill(
      this.#notices,
      lacks.length > 0 && notice("warning", say("partTitle"), [...lacks, say("partHint")].join(" ")),
      texts(true).map((text) => notice("warning", null, text)),
      routine.length > 0 &&
        h("details.aside", {}, h("summary", {}, `${say("howRead")} (${routine.length})`), routine),
    );
  }

  #showParts(titles) {
    const choose = (part) => {
      buttons.forEach((each, at) => (each.ariaPressed = String(at === part)));
      this.#open({ ...this.#source, part });
    };
    const buttons = titles.map((title, part) =>
      h(
        "button",
        { type: "button", "aria-pressed": String(!part), onclick: () => choose(part) },
        visible(title) || String(part + 1),
      ),
    );
    fill(this.#parts, buttons).hidden = false;
  }

  #export(format) {
    return request(this.#path, { method: "POST", body: { ...this.#source, ...this.#view, format } });
  }

  async #download() {
    const reply = await this.#export("csv");
    const name = decodeURIComponent(reply.headers.get("Content-Disposition").split("''")[1]);
    save(await reply.blob(), visible(name));
  }

  async #copy(control) {
    if (!this.#table) return;
    const most = Math.floor(MAX_COPIED_CELLS / this.#table.columns.length);
    if (this.#table.matching_rows > most) {
      fill(this.#problem, notice("info", say("tooManyToCopy"), say("copyLimit", count(most))));
      return announce(this.#problem.textContent);
    }
    const text = this.#export("tsv").then(
      async (reply) => new Blob([await reply.blob()], { type: "text/plain" }),
    );
    // Safari allows a copy only during the click, so the clipboard is given the promise.
    await Promise.all([text, navigator.clipboard.write([new ClipboardItem({ "text/plain": text })])]);
    showCopied(control);
  }
}
