// The grid's cells. Only those in sight exist, so a million rows scroll as lightly as thirty.

import { announce, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  sortBy: ["Sort by {}. With Shift, add it to the order.", "按“{}”排序。按住 Shift 可追加排序。"],
  filterBy: ["Filter {}", "筛选“{}”"],
  filter: ["Filter", "筛选"],
  noRows: ["No rows.", "没有行。"],
  rowNumber: ["Row", "行号"],
});

const ROW = 30;
// Browsers cannot lay out much taller elements. Beyond this, a pixel of scrolling stands for several.
const MAX_HEIGHT = 15_000_000;
const MARGIN_ROWS = 4;
const AHEAD_ROWS = 40;
const MAX_DECIMALS = 6;
const MAX_SHOWN_CHARS = 300;
const [MIN_WIDTH, MAX_WIDTH, CHAR_WIDTH, PADDING] = [104, 320, 7.8, 24];
const PLAIN_NUMBER = /^-?\d+(?:\.(\d+))?$/;
const WIDE = /[^\u0000-\u2e7f]/g;
let sheets = 0;

const clamp = (value, least, most) => Math.max(Math.min(value, most), least);
const range = (start, stop) => Array.from({ length: Math.max(stop - start, 0) }, (_, at) => start + at);
const widthOf = (text) => (text.length + (text.match(WIDE)?.length ?? 0) * 0.7) * CHAR_WIDTH;

/** Returns how to show a column's values. Floats are rounded, and share a number of decimals to line up. */
function formatOf({ type }, sample) {
  if (!/^(float|double)/i.test(type)) return (text) => visible(text.slice(0, MAX_SHOWN_CHARS));
  const rounded = (text) => {
    const number = Number(text);
    const isPlain =
      PLAIN_NUMBER.test(text) && Math.abs(number) < 1e15 && (!number || Math.abs(number) >= 1e-4);
    return isPlain ? String(Number(Number(number.toPrecision(15)).toFixed(MAX_DECIMALS))) : text;
  };
  const decimalsOf = (text) => PLAIN_NUMBER.exec(text)?.[1]?.length ?? 0;
  const shared = Math.max(0, ...sample.map((text) => decimalsOf(rounded(text))));
  return (text) => {
    const short = rounded(text);
    const zeros = PLAIN_NUMBER.test(short) ? shared - decimalsOf(short) : 0;
    return zeros > 0 ? `${short}${short.includes(".") ? "" : "."}${"0".repeat(zeros)}` : visible(short);
  };
}

export class Sheet {
  #id = `sheet${++sheets}`;
  #columns;
  #calls;
  #height = 0;
  #active = null;
  #drawn = "";
  #numberWidth = 0;
  #head = h("div.head", { role: "row", "aria-rowindex": 1 });
  #rows = h("div.rows", { role: "rowgroup", onclick: (event) => this.#click(event) });
  #body = h("div.body", { role: "presentation" }, this.#rows);
  #resizing = new ResizeObserver(() => this.#scrolled());

  /** `rows` are a sample, which sets the widths. `calls` has `rowAt`, and the handlers that are used below. */
  constructor(columns, rows, calls) {
    this.#calls = calls;
    let left = 0;
    this.#columns = columns.map((column, at) => {
      const sample = rows.map((row) => row[at]).filter((text) => text !== null);
      const [name, format] = [visible(column.name), formatOf(column, sample)];
      // Later numbers may be longer, and a number that is cut short misleads.
      const spare = column.kind === "number" ? 3 * CHAR_WIDTH : 0;
      const widest = Math.max(
        widthOf(name) + PADDING,
        ...sample.map((text) => widthOf(format(text)) + spare),
      );
      const width = Math.ceil(clamp(widest + PADDING, MIN_WIDTH, MAX_WIDTH));
      return { ...column, name, format, width, left: (left += width) - width };
    });
    const corner = h("div.count", { role: "columnheader", "aria-label": say("rowNumber") });
    fill(
      this.#head,
      corner,
      this.#columns.map((column, at) => (column.header = this.#header(column, at))),
    );
    this.element = h(
      "div.cells",
      {
        role: "grid",
        tabindex: 0,
        "aria-label": say("table"),
        "aria-readonly": "true",
        "aria-colcount": columns.length + 1,
        onscroll: () => this.#scrolled(),
        onkeydown: (event) => event.target === this.element && this.#press(event),
        onfocus: () =>
          this.#active || (this.element.matches(":focus-visible") && this.#select(Math.ceil(this.#top), 0)),
      },
      this.#head,
      this.#body,
    );
    this.element.style.setProperty("--width", `${left}px`);
    this.#resizing.observe(this.element);
  }

  dispose() {
    this.#resizing.disconnect();
  }

  /** Draws the rows again. `isNew` says that they are sorted or filtered anew. */
  show(height, isNew) {
    if (isNew) {
      this.#height = height;
      this.#numberWidth = Math.max(this.#numberWidth, Math.ceil(widthOf(String(height))) + PADDING);
      this.element.style.setProperty("--count", `${this.#numberWidth}px`);
      this.element.ariaRowCount = String(height + 1);
      this.#body.style.height = `${Math.min(height * ROW, MAX_HEIGHT)}px`;
      this.element.scrollTop = 0;
      this.#active = null;
    }
    this.#drawn = "";
    this.#draw();
    if (isNew || this.#activeText) this.#calls.onSelect(visible(this.#activeText));
  }

  showSort(sort) {
    this.#columns.forEach(({ header }, at) => {
      const place = sort.findIndex(({ column }) => column === at);
      header.ariaSort = place < 0 ? null : sort[place].descending ? "descending" : "ascending";
      header.querySelector("small").textContent = place >= 0 && sort.length > 1 ? place + 1 : "";
    });
  }

  clearFilters() {
    for (const input of this.#head.querySelectorAll("input")) input.value = "";
  }

  /** Returns the rows that are in sight, and then those that will be next. */
  wanted() {
    const [first, last] = [Math.floor(this.#top), Math.ceil(this.#top + this.#fitting)];
    const rows = [...range(first, last + AHEAD_ROWS), ...range(first - AHEAD_ROWS, first)];
    return rows.filter((row) => row >= 0 && row < this.#height);
  }

  #header({ name, type, kind, width }, at) {
    const onclick = ({ shiftKey }) => this.#calls.onSort(at, shiftKey);
    const oninput = (event) => this.#calls.onFilter(at, event);
    const label = name || String(at + 1);
    const title = `${say("sortBy", label)}${type && ` (${visible(type)})`}`;
    const header = h(
      "div",
      { role: "columnheader", "aria-colindex": at + 2, "aria-label": label, "data-kind": kind },
      h("button", { type: "button", title, onclick }, h("span.name", {}, name), icon("send"), h("small")),
      h("input", {
        type: "text",
        maxlength: 1000,
        autocapitalize: "off",
        spellcheck: "false",
        placeholder: say("filter"),
        "aria-label": say("filterBy", label),
        oninput,
        oncompositionend: oninput,
      }),
    );
    header.style.width = `${width}px`;
    return header;
  }

  get #fitting() {
    return Math.max(this.element.clientHeight - this.#head.offsetHeight, ROW) / ROW;
  }

  /** How many pixels of scrolling a row takes. */
  get #step() {
    const hidden = this.#height - this.#fitting;
    return this.#height * ROW > MAX_HEIGHT ? (MAX_HEIGHT - this.#fitting * ROW) / hidden : ROW;
  }

  /** The row at the top, with the fraction of it that is scrolled away. */
  get #top() {
    return clamp(this.element.scrollTop / this.#step, 0, this.#height - this.#fitting);
  }

  #scrolled() {
    this.#draw();
    this.#calls.onScroll();
  }

  #draw() {
    const [top, { scrollTop, scrollLeft, clientWidth }] = [this.#top, this.element];
    const first = Math.max(Math.floor(top) - MARGIN_ROWS, 0);
    const rows = range(first, Math.min(Math.ceil(top + this.#fitting) + MARGIN_ROWS, this.#height));
    const isNear = ({ left, width }) =>
      left + width > scrollLeft - MAX_WIDTH && left < scrollLeft + clientWidth + MAX_WIDTH;
    const columns = range(this.#columns.findIndex(isNear), this.#columns.findLastIndex(isNear) + 1);
    this.#rows.style.top = `${this.#step === ROW ? first * ROW : scrollTop - (top - first) * ROW}px`;
    const drawn = String([columns[0], columns.length, this.#active]);
    if (drawn !== this.#drawn) fill(this.#rows, !this.#height && h("p.waiting", {}, say("noRows")));
    this.#drawn = drawn;
    // While it only scrolls up or down, the rows that stay in sight stay as they are.
    const kept = () => [...this.#rows.querySelectorAll(":scope > div")];
    for (const each of kept()) if (!rows.includes(each.ariaRowIndex - 2)) each.remove();
    const present = kept().map((each) => each.ariaRowIndex - 2);
    const built = (isWanted) => rows.filter(isWanted).map((row) => this.#row(row, columns));
    this.#rows.prepend(...built((row) => row < present[0]));
    this.#rows.append(...built((row) => row > (present.at(-1) ?? -1)));
    const [row, column] = this.#active ?? [];
    if (this.#rows.querySelector("[id]"))
      this.element.setAttribute("aria-activedescendant", `${this.#id}-${row}-${column}`);
    else this.element.removeAttribute("aria-activedescendant");
  }

  #row(row, columns) {
    const values = this.#calls.rowAt(row);
    const cells = columns.map((at) => {
      const { kind, format, left, width } = this.#columns[at];
      const isActive = row === this.#active?.[0] && at === this.#active[1];
      const value = values?.[at];
      const cell = h(
        "div",
        {
          role: "gridcell",
          id: isActive && `${this.#id}-${row}-${at}`,
          "aria-selected": isActive && "true",
          "aria-colindex": at + 2,
          "data-kind": value === null ? "missing" : kind,
        },
        value && format(value),
      );
      Object.assign(cell.style, { left: `${left + this.#numberWidth}px`, width: `${width}px` });
      return cell;
    });
    const number = h("div.count", { role: "rowheader", "aria-colindex": 1 }, String(row + 1));
    return h("div", { role: "row", "aria-rowindex": row + 2, "aria-busy": !values && "true" }, number, cells);
  }

  get #activeText() {
    return (this.#active && this.#calls.rowAt(this.#active[0])?.[this.#active[1]]) ?? "";
  }

  #click({ target }) {
    if (target.role === "gridcell") this.#select(target.parentNode.ariaRowIndex - 2, target.ariaColIndex - 2);
  }

  #press(event) {
    const [row, column] = this.#active ?? [Math.ceil(this.#top), 0];
    const [isFar, page] = [event.ctrlKey || event.metaKey, Math.max(Math.floor(this.#fitting) - 1, 1)];
    const step = isFar ? Infinity : 1;
    const target = {
      ArrowUp: [row - step, column],
      ArrowDown: [row + step, column],
      ArrowLeft: [row, column - step],
      ArrowRight: [row, column + step],
      PageUp: [row - page, column],
      PageDown: [row + page, column],
      Home: [isFar ? 0 : row, 0],
      End: [isFar ? Infinity : row, Infinity],
    }[event.key];
    if (target) this.#select(...target);
    else if (event.key === "Enter") this.#calls.onSort(column, event.shiftKey);
    else if (isFar && event.key === "c" && this.#active && getSelection().isCollapsed && navigator.clipboard)
      navigator.clipboard.writeText(this.#activeText).then(() => announce(say("copied")));
    else return;
    event.preventDefault();
  }

  #select(wantedRow, wantedColumn) {
    if (!this.#height || !this.#columns.length) return;
    const [row, column] = [
      clamp(wantedRow, 0, this.#height - 1),
      clamp(wantedColumn, 0, this.#columns.length - 1),
    ];
    const [{ left, width }, port] = [this.#columns[column], this.element];
    this.#active = [row, column];
    port.scrollTop = clamp(
      port.scrollTop,
      Math.ceil((row + 1 - this.#fitting) * this.#step),
      Math.floor(row * this.#step),
    );
    port.scrollLeft = Math.min(
      Math.max(port.scrollLeft, left + width + this.#numberWidth - port.clientWidth),
      left,
    );
    this.#scrolled();
    this.#calls.onSelect(visible(this.#activeText));
  }
}
