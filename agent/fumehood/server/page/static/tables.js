// Tables: columns of numbers are set to the right, and a wide table scrolls by itself.

import { h } from "./dom.js";
import { count } from "./text.js";
import { say } from "./words.js";

const NUMBER =
  /^[-+−(~≈约]?\s?(?:[A-Z]{0,3}[$€£¥₹￥]\s?)?[-+−]?(?:\d[\d,. ']*|\.\d+)(?:e[-+]?\d+)?\s?(?:[%‰x×kmb]|bn|pp|[万亿]?元?)\)?$/i;
const BLANK = /^(?:|[-–—…]|\.\.\.|nan|none|n\/a|<na>|-?inf)$/i;
const MAX_NUMBER = 40;

export function dataTable({ rows, note, size }) {
  const cell = ({ head, text, colspan, rowspan, row, column, title }) =>
    h(head && text ? "th" : "td", { colspan, rowspan, title, "data-row": row, "data-column": column }, text);
  const part = (tag, isHead) =>
    h(
      tag,
      {},
      rows.filter(({ head }) => head === isHead).map(({ cells }) => h("tr", {}, cells.map(cell))),
    );
  return h(
    "div.frame",
    {},
    framed(h("table", {}, part("thead", true), part("tbody", false))),
    (note || size) && h("p.note", {}, [note, size && sizeOf(size)].filter(Boolean).join(" · ")),
  );
}

function sizeOf([rows, columns]) {
  const counted = (number, one, many) => say(number === 1 ? one : many, count(number));
  return `${counted(rows, "oneRow", "rows")} × ${counted(columns, "oneColumn", "columns")}`;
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
