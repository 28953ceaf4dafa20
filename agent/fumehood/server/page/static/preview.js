// Previews of text and documents. A sandbox reads the file, and only its text and plain pictures come here.

import { json } from "./api.js";
import { button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { prose } from "./prose.js";
import { highlighted } from "./step.js";
import { framed } from "./tables.js";
import { count, visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  simplified: [
    "This is a simplified preview: the text, tables and pictures in order, without the layout. Download the file to see it as it is.",
    "这是简化预览：按顺序显示文字、表格和图片，不含版式。下载文件可查看原样。",
  ],
  pageOf: ["Page {} of {}", "第 {} 页，共 {} 页"],
  slideOf: ["Slide {} of {}", "第 {} 张幻灯片，共 {} 张"],
  previewCut: [
    "Part of this is not shown. Download the file for all of it.",
    "部分内容未显示。请下载文件查看全部。",
  ],
  slideChart: ["A chart, shown as its values", "图表（显示为数值）"],
  slideNotes: ["Notes", "备注"],
  emptyPreview: ["There is nothing here.", "这里没有内容。"],
});

/** Builds the preview at `path`, of the kind `pdf`, `slides`, `word` or `text`. A page loads as the last comes near. */
export function documentPreview(path, kind, signal) {
  const root = h("div.pages", { "data-kind": kind, tabindex: 0, role: "document" });
  let total = 0;
  const load = async (page, place) => {
    fill(place, h("p.waiting", {}, say("loading")));
    try {
      const { pages, blocks, is_cut: isCut } = await json(`${path}&page=${page}`, { signal });
      const label = { pdf: "pageOf", slides: "slideOf" }[kind];
      fill(
        place,
        label && pages > 0 && h("small", {}, say(label, count(page + 1), count(pages))),
        h("div.paper", {}, blocks.length ? blocks.map(blockOf) : h("p.soft", {}, say("emptyPreview"))),
        isCut && notice("info", null, say("previewCut")),
      );
      total = pages;
    } catch (error) {
      const again = error.code !== "unreadable" && button("plain", say("retry"), () => load(page, place));
      if (!signal.aborted) fill(place, failureNotice(error, again));
    }
    if (page + 1 < total && !place.nextSibling) loadWhenNear(page + 1);
  };
  const loadWhenNear = (page) => {
    const place = root.appendChild(h("section"));
    const onNear = (entries) => {
      if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
      observer.disconnect();
      load(page, place);
    };
    const observer = new IntersectionObserver(onNear, { root, rootMargin: "200%" });
    observer.observe(place);
  };
  if (kind === "slides" || kind === "word") root.append(notice("info", null, say("simplified")));
  load(0, root.appendChild(h("section")));
  return root;
}

function blockOf(block) {
  const text = visible(block.text ?? "");
  switch (block.type) {
    case "markdown":
      return prose(block.prose);
    case "code":
      return h("pre", {}, highlighted(block.runs));
    case "source":
      return h("pre", {}, text);
    case "heading":
      return h("h4", { dir: "auto" }, text);
    case "picture":
      return h("img", { src: `data:image/png;base64,${block.base64}`, alt: text });
    case "table":
      return tableOf(block.rows);
    case "chart":
      return h("p.soft", {}, [say("slideChart"), text].filter(Boolean).join(" · "));
    case "notes":
      return h("p.soft", {}, `${say("slideNotes")} · ${text}`);
    default:
      return h(block.type === "item" ? "p.item" : "p", { dir: "auto" }, text);
  }
}

function tableOf([head = [], ...rows]) {
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((text) => h(tag, {}, visible(text))),
    );
  return framed(
    h(
      "table",
      {},
      h("thead", {}, row("th", head)),
      h(
        "tbody",
        {},
        rows.map((cells) => row("td", cells)),
      ),
    ),
  );
}
