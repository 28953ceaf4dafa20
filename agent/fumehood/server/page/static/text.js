// Formats untrusted text and sizes for display.

import { language } from "./words.js";

const COLOURS = /\x1b\[[0-9;]*[A-Za-z]/g;
const LINE_END = /\r\n?|[\u2028\u2029]/g;
const HIDDEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\p{Cs}]/gu;

/** Escapes any character that could hide or reorder words, as a report does. */
export function visible(text) {
  const spelt = (hidden) => `\\u${hidden.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(COLOURS, "").replace(LINE_END, "\n").replace(HIDDEN, spelt);
}

export const count = (number, maximumFractionDigits = 0) =>
  number.toLocaleString(language, { maximumFractionDigits });

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return `${count(bytes / 1024 ** power, 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
