// Tables: columns of numbers are set to the right, a wide table scrolls by itself, and each opens in the grid.

import { conversationPath, viewPath } from "./api.js";
import { button, h } from "./dom.js";
import { openGrid } from "./grid.js";
import { count } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  openGrid: ["Sort and filter", "排序和筛选"],
  tableTitle: ["Table", "表格"],
});

const NUMBER =
  /^[-+−(~≈约]?\s?(?:[A-Z]{0,3}[$€£¥₹￥]\s?)?[-+−]?(?:\d[\d,. ']*|\.\d+)(?:e[-+]?\d+)?\s?(?:[%‰x×kmb]|bn|pp|[万亿]?元?)\)?$/i;
const BLANK = /^(?:|[-–—…]|\.\.\.|nan|none|n\/a|<na>|-?inf)$/i;
const MAX_NUMBER = 40;

/** Builds a table that a cell displayed, from its rows or else its text. A stored one opens in the grid. */
export function dataTable({ rows, text, note, size, cell: number, item }, chat) {
  const cell = ({ head, text, colspan, rowspan, row, column, title }) =>
    h(head && text ? "th" : "td", { colspan, rowspan, title, "data-row": row, "data-column": column }, text);
  const part = (tag, isHead) =>
    h(
      tag,
      {},
      rows.filter(({ head }) => head === isHead).map(({ cells }) => h("tr", {}, cells.map(cell))),
    );
  const words = [note, size && sizeOf(size)].filter(Boolean).join(" · ");
  const open = () =>
    openGrid(note || say("tableTitle"), `${conversationPath(chat.id)}/rows`, { cell: number, item });
  return h(
    "div.frame",
    {},
    rows
      ? framed(h("table", {}, part("thead", true), part("tbody", false)))
      : h("pre.printed", { tabindex: 0, role: "group", "aria-label": say("table") }, text),
    (words || number) && h("div.under", {}, h("p.note", {}, words), chat && number && opener(open)),
  );
}

/** Frames a table in an answer. The page has all of it, so it sends the cells along. */
export function answerTable(table, chat) {
  const open = () => {
    const [columns, ...rows] = [...table.rows].map((row) => [...row.cells].map(textOf));
    openGrid(say("tableTitle"), `${viewPath(chat.id)}/rows`, { columns, rows });
  };
  return h("div.answered", {}, framed(table), h("div.under", {}, opener(open)));
}

const opener = (open) => button("quiet", say("openGrid"), open, "table");

/** Returns a cell's own words, without the label of a number that is not verified. */
function textOf(cell) {
  const copy = cell.cloneNode(true);
  for (const label of copy.querySelectorAll(".unverified small")) label.remove();
  return copy.textContent.trim();
}

function sizeOf([rows, columns]) {
  const counted = (number, one, many) => say(number === 1 ? one : many, count(number));
  const parts = [
    rows !== null && counted(rows, "oneRow", "rows"),
    columns !== null && counted(columns, "oneColumn", "columns"),
  ];
  return parts.filter(Boolean).join(" × ");
}

export function framed(table) {
  // From the right, since a row under a merged index has fewer cells on the left.
  const cellsOf = (row) => [...row.cells].reverse();
  const isNumeric = [];
  for (const row of table.tBodies[0]?.rows ?? []) {
    cellsOf(row).forEach((cell, column) => {
      const text = (cell.querySelector(".unverified")?.firstChild ?? cell).textContent.trim();
      if (BLANK.test(text)) return;
      isNumeric[column] =
        isNumeric[column] !== false && cell.tagName === "TD" && text.length < MAX_NUMBER && NUMBER.test(text);
    });
  }
  for (const row of table.rows) {
    cellsOf(row).forEach((cell, column) => {
      if (isNumeric[column] && cell.colSpan === 1) cell.dataset.align = "right";
    });
  }
  return h("div.table", { tabindex: 0, role: "group", "aria-label": say("table") }, table);
}
