// Applies carriage returns, backspaces and erase codes to text that is still being printed.

const REDRAW = /\r(?!\n)|\x08|\x1b\[\d{0,4}[DG]/;
const CODE = /(\r|\x08|\x1b\[[0-9;?]{0,40}[A-Za-z])/;

export const redraws = (text) => REDRAW.test(text);

/** Returns what a terminal shows. The last line ends in codes that put the cursor back, for more text. */
export function redrawn(text) {
  const lines = text.split("\n");
  return lines.map((line, at) => (redraws(line) ? draw(line, at === lines.length - 1) : line)).join("\n");
}

function draw(line, isLast) {
  let shown = "";
  let column = 0;
  line.split(CODE).forEach((piece, at) => {
    const number = parseInt(piece.slice(2), 10) || 0;
    if (at % 2 === 0) {
      if (piece) shown = shown.slice(0, column).padEnd(column) + piece + shown.slice(column + piece.length);
      column += piece.length;
    } else if (piece === "\r") column = 0;
    else if (piece === "\b" || piece.endsWith("D")) column = Math.max(column - (number || 1), 0);
    else if (piece.endsWith("G")) column = Math.min(Math.max(number - 1, 0), shown.length);
    else if (piece.endsWith("K"))
      shown = [shown.slice(0, column), " ".repeat(column) + shown.slice(column + 1)][number] ?? "";
  });
  if (!isLast) return shown;
  if (!column) return `${shown}\r`;
  return column < shown.length ? `${shown}\x1b[${shown.length - column}D` : shown.padEnd(column);
}
