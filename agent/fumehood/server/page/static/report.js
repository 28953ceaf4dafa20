// A conversation's report. Its owner edits its blocks beside what will be exported, and others only read that.

import { bytes, conversationPath, filePath, json, request } from "./api.js";
import { Saver } from "./autosave.js";
import { chartPicture, PLOTLY } from "./charts.js";
import { attempt, confirmed, openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { downloadExport } from "./downloads.js";
import { dataUrl, save } from "./files.js";
import { icon } from "./icons.js";
import { personName } from "./parts.js";
import { ReportView } from "./proof.js";
import { count } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  reportTitle: ["Title", "标题"],
  reportHeading: ["Heading", "小标题"],
  reportCaption: ["Caption", "说明文字"],
  reportWords: ["Words, in Markdown", "正文（Markdown）"],
  reportKind_answer: ["Answer", "回答"],
  reportKind_text: ["Your text", "自写内容"],
  reportKind_chart: ["Chart", "图表"],
  reportKind_table: ["Table", "表格"],
  reportUp: ["Move up", "上移"],
  reportDown: ["Move down", "下移"],
  reportRemove: ["Take out of the report", "从报告中移除"],
  reportRemoved: ["A part was taken out.", "已移除一项内容。"],
  reportMoved: ["Now {} of {}.", "现在是第 {} 项，共 {} 项。"],
  reportUndo: ["Undo", "撤销"],
  reportOriginal: ["Restore the answer's words", "恢复回答原文"],
  reportAddText: ["Add text", "添加文字"],
  reportMore: ["More from the conversation", "对话中的其他内容"],
  reportAdd: ["Add to the report: {}", "添加到报告：{}"],
  reportOwnCell: ["Your own cell", "你运行的代码"],
  reportAppendix: ["Add the sources and the code as an appendix", "附上数据来源和代码"],
  reportRestart: ["Start again from a draft", "从初稿重新开始"],
  reportRestartHint: ["Your changes to this report will be lost.", "你对这份报告的修改将会丢失。"],
  reportTranscript: ["Full transcript", "完整记录"],
  reportSharedBy: ["Shared by {}", "由 {} 分享"],
  reportEdit: ["Edit", "编辑"],
  reportPreview: ["Preview", "预览"],
  reportWriting: ["Writing the {} file…", "正在生成 {} 文件…"],
  reportUnverified: ["No output supports {}.", "输出不支持这些数字：{}。"],
  reportFull: ["A report has at most {} parts. Take one out first.", "一份报告最多包含 {} 项内容，请先移除一项。"],
  reportCorrected: ["corrected later", "后来已更正"],
  reportDoubt_corrected: ["A later turn seems to correct this.", "后续的对话似乎更正了这项内容。"],
  reportDoubt_before_correction: ["This came before what may be a correction.", "此后的对话中可能有更正。"],
  reportDoubt_restated: [
    "A later answer gives another value for one of these figures. Take this out if it was corrected.",
    "后续的回答对其中的数字给出了不同的值。如果这项内容已被更正，请将其移除。",
  ],
  reportDoubt_disputed: ["A check disagreed with this answer.", "复核结果与这个回答不一致。"],
});

const FORMATS = { pdf: ["PDF", "pdf"], word: ["Word", "docx"], html: ["HTML", "html"] };
const MAX_BLOCKS = 200;
const MAX_LINE = 300;
/** In characters of base64, below the server's limit on a request. Further charts show their data. */
const MAX_PICTURES = 20 * 2 ** 20;

const keyOf = ({ type, turn, name, cell, item }) =>
  [type, turn, name, cell, item].filter((each) => each !== undefined).join("/");

/** The last save of the editor that was closed, which the next one must not overtake. */
let closing;

const reportPath = (chat) => `${conversationPath(chat.id)}/report`;

export async function openReport(chat) {
  if (!chat.isMine) return void openDialog("full.report", say("report"), reportPage(chat));
  await closing;
  new Editor(chat, reportPath(chat), await json(reportPath(chat)));
}

/** Shows the saved report with its downloads, to someone it is shared with. */
export function reportPage(chat) {
  const view = new ReportView(chat, () => {});
  view.show(null);
  const owner = h("p.soft.name", {}, say("reportSharedBy", personName(chat.owner)));
  return h("div.report.reading", {}, view.element, h("footer", {}, owner, downloads(chat, view, () => null)));
}

class Editor {
  #path;
  #report;
  #choices;
  #saver;
  #view;
  #dialog;
  /** For each block, its card and the place for warnings about its numbers. */
  #cards = new WeakMap();
  #list = h("ol.blocks");
  #more = h("div.choices");
  #form = h("div.form");
  #titleWarning = h("div");
  #undo = h("div");

  constructor(chat, path, detail) {
    this.#path = path;
    this.#saver = new Saver(path, () => this.#report, () => attempt(async () => this.#load(await json(path))));
    this.#view = new ReportView(chat, (blocks, unverified) => this.#warn(blocks, unverified));
    const transcript = button("quiet", say("reportTranscript"), () => attempt(() => downloadExport(chat, "html")));
    const panes = h("div.panes", {}, this.#form, this.#view.element);
    const turn = button("plain.turn-over", say("reportPreview"), () => {
      fill(turn, say(panes.classList.toggle("previewing") ? "reportEdit" : "reportPreview"));
    });
    const footer = h("footer", {}, turn, transcript, downloads(chat, this.#view, () => this.#report));
    this.#dialog = openDialog("full.report", say("report"), this.#saver.problem, panes, footer);
    this.#dialog.querySelector("h2").after(this.#saver.status);
    this.#dialog.addEventListener("close", () => {
      this.#view.dispose();
      const choices = [...this.#choices.values()];
      closing = this.#saver.finish(() => new Editor(chat, path, { ...this.#saver.state, choices }));
    });
    this.#load(detail);
  }

  #load({ report, revision, choices, isChanged }) {
    this.#report = report;
    this.#choices = new Map(choices.map((choice) => [choice.key, choice]));
    this.#saver.begin(revision);
    const appendix = h("input", {
      type: "checkbox",
      checked: report.appendix,
      onchange: () => this.#set(report, "appendix", appendix.checked),
    });
    fill(this.#undo);
    fill(
      this.#form,
      h("label.title", {}, h("small", {}, say("reportTitle")), this.#field(report, "title", "reportTitle")),
      this.#titleWarning,
      this.#list,
      this.#undo,
      button("plain", say("reportAddText"), () => this.#add({ type: "text", heading: "", text: "" }), "plus"),
      this.#more,
      h("label.option", {}, appendix, say("reportAppendix")),
      button("quiet", say("reportRestart"), () => attempt(() => this.#restart())),
    );
    this.#arrange();
    this.#view.show(report);
    if (isChanged) this.#saver.changed();
  }

  async #restart() {
    if (!(await confirmed(say("reportRestart"), say("reportRestartHint"), say("reportRestart")))) return;
    const { draft, choices } = await json(this.#path);
    this.#load({ ...this.#saver.state, report: draft, choices, isChanged: true });
  }

  #set(holder, name, value) {
    holder[name] = typeof value === "string" ? value.toWellFormed() : value;
    this.#changed();
  }

  #changed() {
    this.#saver.changed();
    this.#view.update(this.#report);
  }

  #field(holder, name, label) {
    const attributes = { "aria-label": say(label), placeholder: say(label), maxlength: MAX_LINE };
    const oninput = ({ target }) => this.#set(holder, name, target.value);
    return h("input.field", { ...attributes, value: holder[name], oninput });
  }

  /** Shows the blocks in their order, and below them all that is not picked. */
  #arrange() {
    const { blocks } = this.#report;
    fill(
      this.#list,
      blocks.map((block) => (this.#cards.get(block) ?? this.#card(block)).element),
    );
    const picked = new Set(blocks.map(keyOf));
    const others = [...this.#choices.values()].filter(({ key }) => !picked.has(key));
    const groups = [...Map.groupBy(others, ({ turn }) => turn)].map(([turn, choices]) => [
      h("p.name.soft", {}, this.#choices.get(`answer/${turn}`)?.label ?? say("reportOwnCell")),
      choices.map((choice) => this.#offer(choice)),
    ]);
    fill(this.#more, others.length > 0 && [h("h3", {}, say("reportMore")), groups]);
  }

  #offer(choice) {
    const words = choice.text.slice(0, 120).replace(/[*#`|]/g, "") || this.#describe(choice);
    const kind = say(`reportKind_${choice.block.type}`);
    return h(
      "button.chip",
      { type: "button", title: say("reportAdd", kind), onclick: () => this.#add({ ...choice.block }) },
      icon("plus"),
      h("small", {}, kind),
      h("span.name", {}, words),
      choice.doubts.includes("corrected") && h("small.doubt", {}, icon("warning"), say("reportCorrected")),
    );
  }

  #describe({ label, rows }) {
    return rows === null ? label : `${say(rows === 1 ? "oneRow" : "rows", count(rows))} · ${label}`;
  }

  #card(block) {
    const choice = this.#choices.get(keyOf(block));
    const [kind, warning] = [say(`reportKind_${block.type}`), h("div")];
    const mover = (symbol, label, by) => iconButton(symbol, say(label), (event) => this.#move(block, by, event));
    const element = h(
      "li.block",
      { onfocusin: () => this.#view.reveal(block) },
      h(
        "div",
        { role: "group", "aria-label": [kind, choice?.label].filter(Boolean).join(": ") },
        h(
          "div.tools",
          {},
          h("b", {}, kind),
          h("small.name", {}, choice && this.#describe(choice)),
          mover("send", "reportUp", -1),
          mover("down", "reportDown", 1),
          iconButton("trash", say("reportRemove"), () => this.#remove(block)),
        ),
        "heading" in block
          ? [this.#field(block, "heading", "reportHeading"), this.#words(block, choice?.text)]
          : this.#field(block, "caption", "reportCaption"),
        choice?.doubts.map((doubt) => notice("info", "", say(`reportDoubt_${doubt}`))),
        warning,
      ),
    );
    this.#cards.set(block, { element, warning });
    return { element };
  }

  /** The box for a block's words. An answer whose words are its `original` ones stores none. */
  #words(block, original) {
    const oninput = () => {
      this.#set(block, "text", box.value === original ? null : box.value);
      restore.hidden = original === undefined || block.text === null;
    };
    const label = say("reportWords");
    const box = h("textarea", { "aria-label": label, placeholder: label, rows: 5, oninput }, block.text ?? original);
    const restore = button("quiet", say("reportOriginal"), () => {
      box.value = original;
      box.focus();
      oninput();
    });
    restore.hidden = original === undefined || block.text === null;
    return [box, restore];
  }

  #add(block, at = this.#report.blocks.length) {
    const { blocks } = this.#report;
    if (block.type !== "text" && blocks.some((each) => keyOf(each) === keyOf(block))) return;
    if (blocks.length >= MAX_BLOCKS) return fill(this.#undo, notice("warning", "", say("reportFull", MAX_BLOCKS)));
    blocks.splice(at, 0, block);
    fill(this.#undo);
    this.#arrange();
    this.#changed();
    this.#cards.get(block).element.querySelector("input").focus();
  }

  #remove(block) {
    const at = this.#report.blocks.indexOf(block);
    this.#report.blocks.splice(at, 1);
    this.#arrange();
    this.#changed();
    const undo = button("plain", say("reportUndo"), () => this.#add(block, at));
    fill(this.#undo, notice("info", "", say("reportRemoved"), undo));
    announce(say("reportRemoved"));
    undo.focus({ preventScroll: true });
  }

  #move(block, by, { currentTarget }) {
    const { blocks } = this.#report;
    const at = blocks.indexOf(block);
    if (!blocks[at + by]) return;
    [blocks[at], blocks[at + by]] = [blocks[at + by], block];
    this.#arrange();
    this.#changed();
    currentTarget.focus();
    announce(say("reportMoved", at + by + 1, blocks.length));
  }

  #warn(blocks, unverified) {
    const places = [this.#titleWarning, ...blocks.map((block) => this.#cards.get(block).warning)];
    places.forEach((place, at) => {
      const text = unverified[at].length ? say("reportUnverified", unverified[at].join(", ")) : "";
      if (text === place.textContent) return;
      fill(place, text && notice("warning", "", text));
      if (text) announce(text);
    });
  }
}

/** Builds the buttons that export what `getReport` gives. Null stands for the saved report. */
function downloads(chat, view, getReport) {
  const progress = h("span.soft", { role: "status" });
  const download = async (format) => {
    if (progress.textContent) return;
    const [name, suffix] = FORMATS[format];
    fill(progress, say("reportWriting", name));
    await attempt(async () => {
      const report = structuredClone(getReport());
      const pictures = format === "html" ? {} : await picturesOf(chat, await view.figures(report));
      const body = { format, report, pictures };
      const reply = await request(`${reportPath(chat)}/export`, { method: "POST", body });
      const stem = (report ?? chat).title.replace(/[^\p{L}\p{N}]+/gu, " ").slice(0, 60).trim() || say("report");
      save(await reply.blob(), `${stem}.${suffix}`);
    });
    fill(progress);
  };
  const controls = Object.entries(FORMATS).map(([format, [name]]) => {
    const control = button(format === "pdf" ? "primary" : "plain", name, () => download(format), "download");
    control.setAttribute("aria-label", say("download", name));
    return control;
  });
  return [progress, h("div.actions", {}, controls)];
}

/** Draws the interactive charts, which only a browser can. For one that fails, the export gives its data. */
async function picturesOf(chat, figures) {
  const pictures = {};
  let room = MAX_PICTURES;
  for (const { key, name, turn, media } of figures) {
    if (media !== PLOTLY || key in pictures) continue;
    const load = async () => (await bytes(`${filePath(chat.id, name)}?turn=${turn}`)).text();
    const picture = await chartPicture(load).then(base64, () => "");
    if (picture && (room -= picture.length) > 0) pictures[key] = picture;
  }
  return pictures;
}

const base64 = async (blob) => (await dataUrl(blob)).split(",")[1];
