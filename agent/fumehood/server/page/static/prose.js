// Builds a model's words from the server's shapes. No tag or attribute is taken on trust, and nothing is a link.

import { h } from "./dom.js";
import { framed } from "./tables.js";

const TAGS = new Set("p em strong s br hr ul ol li blockquote pre table thead tbody tr th td".split(" "));
const MAX_DEPTH = 40;

/** Builds the elements. `makers` turn the shapes `number`, `file` and `picture` into elements, and frame a `table`. */
export function prose(shapes, makers = {}) {
  const root = h("div.prose");
  const open = [root];
  for (const shape of shapes) {
    const parent = open.at(-1);
    if (typeof shape === "string") parent.append(shape);
    else if (shape.type === "close") open.pop();
    else if (shape.type === "open")
      open.push(open.length < MAX_DEPTH ? parent.appendChild(opened(shape)) : parent);
    else parent.append(makers[shape.type]?.(shape) ?? h("code", {}, shape.text));
  }
  for (const table of root.querySelectorAll("table")) {
    const place = h("div");
    table.replaceWith(place);
    place.replaceWith((makers.table ?? framed)(table));
  }
  return root;
}

function opened({ tag, start, align }) {
  // The page's own headings rank above the answer's.
  if (/^h[1-6]$/.test(tag)) return h(tag < "h3" ? "h3" : "h3.minor");
  return h(TAGS.has(tag) ? tag : "span", { start, "data-align": align });
}
