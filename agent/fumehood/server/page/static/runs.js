// A run of a saved analysis: its report and what changed, or why it stopped.

import { json, projectPath, request } from "./api.js";
import { copyButton } from "./copying.js";
import { labelOf, valueText, valueTexts } from "./definition.js";
import { attempt, confirmed } from "./dialogs.js";
import { announce, button, h, iconButton, notice } from "./dom.js";
import { Files } from "./files.js";
import { icon } from "./icons.js";
import { byline, may, projectAddress, section } from "./parts.js";
import { prose } from "./prose.js";
import { outputBlock } from "./step.js";
import { dataTable, framed } from "./tables.js";
import { count, size, visible } from "./text.js";
import { addWords, language, named, say } from "./words.js";

addWords({
  runResult: ["Result", "运行结果"],
  runStatus_ok: ["Finished", "已完成"],
  runStatus_running: ["Running", "运行中"],
  runStatus_stopped: ["Stopped", "已停止"],
  runStatus_failed: ["Failed", "失败"],
  runStatus_interrupted: ["Interrupted", "已中断"],
  runTrigger_schedule: ["on a schedule", "定时运行"],
  runTrigger_file: ["for a new version of a file", "因文件更新而运行"],
  runScriptVersion: ["script version {}", "脚本第 {} 版"],
  runWorking: ["Running in a new sandbox, with no model…", "正在新的沙箱中运行，不使用模型…"],
  runEnded_ok: ["The run has finished.", "运行已完成。"],
  runEnded_stopped: ["This run stopped, and has no figures.", "这次运行已停止，没有产生任何数字。"],
  runEnded_failed: ["This run failed, and has no figures.", "这次运行失败，没有产生任何数字。"],
  runEnded_interrupted: ["This run was interrupted. Run it again.", "这次运行已中断，请重新运行。"],
  runRepair: ["Repair in a conversation", "在对话中修复"],
  runAskEditor: ["An editor of this project can repair it.", "这个项目的编辑者可以修复它。"],
  runAnyway: ["Run anyway", "仍然运行"],
  runAnywayHint: [
    "Run it anyway only if you know that the data still means the same.",
    "只有在确认数据含义没有改变时，才应继续运行。",
  ],
  runAccepted: ["It ran despite this warning.", "本次运行忽略了这项警告。"],
  runError: ["The script’s error", "脚本的错误信息"],
  runOutput: ["All that the script printed", "脚本的全部输出"],
  runChanges: ["What changed since the run before", "与上一次运行相比的变化"],
  runChangesSinceSaved: ["What changed since it was saved", "与保存时相比的变化"],
  runCompared: ["Open that run", "打开那次运行"],
  runSameFigures: ["Every figure is the same.", "所有数字均未改变。"],
  runMoreChanges: ["{} more figures changed.", "另有 {} 个数字发生了变化。"],
  runBefore: ["Before", "之前"],
  runNow: ["Now", "现在"],
  runChange: ["Change", "变化"],
  runFileVersion: ["{}, version {}", "{} 第 {} 版"],
  runFileSaved: ["{} as in the conversation", "对话中的 {}"],
  runInputs: ["What it read", "读取的文件"],
  runInputAs: ["in place of {}", "代替 {}"],
  runCopyLink: ["Copy the link to this run", "复制这次运行的链接"],
  runDelete: ["Delete this run", "删除这次运行"],
  runDeleteHint: ["Its report and its files will be removed for good.", "它的报告和文件将被永久删除。"],
  runDeleted: ["The run was deleted.", "运行记录已删除。"],
});

const ENDED_BADLY = ["stopped", "failed", "interrupted"];

export const analysisPath = (project, id) => `${projectPath(project.id)}/analyses/${encodeURIComponent(id)}`;
/** Turns a path of the API into that of the page's rendering of the same thing. */
export const rendered = (path) => path.replace("/v1/", "/page/");
export const runAddress = (project, analysis, id) => projectAddress(project.id, "analyses", analysis.id, "runs", id);
export const endedBadly = (run) => ENDED_BADLY.includes(run?.status);
export const working = (words) => h("p.status", {}, icon("busy"), words);

export function runBadge(run) {
  const symbol = { ok: "check", running: "busy" }[run.status] ?? "warning";
  return h(endedBadly(run) ? "span.badge.danger" : "span.badge", {}, icon(symbol), named("runStatus", run.status));
}

/** Says who started a run, when and how. */
export const runOrigin = ({ author, created, trigger }) => [
  byline(author, created),
  trigger !== "person" && [" · ", named("runTrigger", trigger)],
];

/** Shows a run, from the page's rendering of it. `start` takes the body of a new run. */
export function runView({ app, project, analysis, start }, run) {
  const path = `${analysisPath(project, analysis.id)}/runs/${encodeURIComponent(run.id)}`;
  const link = () => new URL(runAddress(project, analysis, run.id), location.href).href;
  const remove = async () => {
    if (!(await confirmed(say("runDelete"), say("runDeleteHint"), say("delete")))) return;
    await request(path, { method: "DELETE" });
    announce(say("runDeleted"));
    app.open(projectAddress(project.id, "analyses", analysis.id));
  };
  const repair = async () => {
    const { conversation, question } = await json(`${path}/repair`, { method: "POST" });
    app.go(conversation, { text: question });
  };
  const mayDelete = run.status !== "running" && (may(project, "editor") || run.author === app.me.name);
  const tools = [
    copyButton(say("runCopyLink"), link),
    mayDelete && iconButton("trash", say("runDelete"), () => attempt(remove)),
  ];
  const values = valueTexts(run.parameters, analysis.definition).map((text) => h("b.badge", {}, text));
  const content = h(
    "div.stack.run",
    {},
    h("div.toolbar", {}, values, h("small", {}, runOrigin(run), " · ", say("runScriptVersion", run.version))),
    run.status === "running" && working(say("runWorking")),
    endedBadly(run) && alarm(run, may(project, "editor") && repair, start),
    run.status === "ok" && result(run, path),
    run.status === "ok" && run.changes && changes(run.changes, project, analysis),
    run.inputs.length > 0 && inputs(run.inputs),
  );
  return section(say("runResult"), tools, content);
}

function alarm({ status, problems, accepted, parameters, inputs, step }, repair, start) {
  const isAcceptable = problems.length > 0 && problems.every(({ id }) => id);
  const anyway = () =>
    start({
      parameters,
      files: Object.fromEntries(inputs.map(({ name, file, version }) => [name, { name: file, version }])),
      accept: [...problems, ...accepted].map(({ id }) => id),
    });
  const repairing = async ({ currentTarget: control }) => {
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    await attempt(repair);
    control.ariaBusy = null;
  };
  const errors = step?.outputs.filter(({ type }) => type === "error") ?? [];
  return h(
    "div.alarm",
    {},
    h("h3", {}, icon("warning"), say(`runEnded_${status}`)),
    problems.map(({ message }) => h("p", { dir: "auto" }, visible(message))),
    outputs("runError", errors),
    status !== "interrupted" &&
      h(
        "div.toolbar",
        {},
        repair ? button("primary", say("runRepair"), repairing, "edit") : h("span", {}, say("runAskEditor")),
        isAcceptable && [button("plain", say("runAnyway"), anyway), h("small", {}, say("runAnywayHint"))],
      ),
  );
}

function outputs(title, shapes) {
  const blocks = h("div.outputs", {}, shapes.map((shape) => outputBlock(shape)));
  return shapes.length > 0 && h("details.step", {}, h("summary", {}, icon("chevron"), say(title)), blocks);
}

function result({ notices, accepted, prose: shapes, step, charts, downloads }, path) {
  const files = new Files({ pathOf: (name) => `${path}/files/${name.split("/").map(encodeURIComponent).join("/")}` });
  const makers = {
    file: ({ text, file }) => files.link(file, text),
    picture: ({ text, file }) => files.chart(file, text),
  };
  const shown = step?.outputs ?? [];
  return h(
    "div.reply",
    {},
    notices.map((text) => notice("warning", null, visible(text))),
    accepted.map(({ message }) => notice("warning", say("runAccepted"), visible(message))),
    h("div.answer", {}, prose(shapes, makers)),
    shown.filter(({ type }) => type === "table").map((table) => dataTable(table)),
    charts.map((file) => files.chart(file)),
    downloads.length > 0 && h("ul.chips", {}, downloads.map((file) => h("li", {}, files.chip(file)))),
    shown.some(({ type }) => type === "stdout" || type === "stderr") && outputs("runOutput", shown),
  );
}

/** Formats a figure with two decimals, or with as many as a small one needs. */
function figureText(value, options) {
  if (typeof value !== "number") return valueText(value);
  const digits = { maximumFractionDigits: 2, maximumSignificantDigits: 4, roundingPriority: "morePrecision" };
  return value.toLocaleString(language, { ...digits, ...options });
}

function fileText(input) {
  if (!input) return "–";
  return say(input.version ? "runFileVersion" : "runFileSaved", visible(input.file), input.version);
}

function changes({ since, version, parameters, inputs, figures, omitted }, project, analysis) {
  const line = (label, before, now) => h("li", {}, say("labelledValue", label, `${before} → ${now}`));
  const labelFor = (name) => labelOf(analysis.definition.parameters.find((each) => each.name === name) ?? { name });
  const causes = [
    parameters.map((each) => line(labelFor(each.name), valueText(each.old), valueText(each.new))),
    inputs.map((each) => h("li", {}, `${fileText(each.old)} → ${fileText(each.new)}`)),
    version && line(say("analysisScript"), say("version", version.old), say("version", version.new)),
  ];
  const rows = figures.map(({ name, row, column, old, new: now, difference, percent }) => {
    const sign = { signDisplay: "exceptZero" };
    const share = percent?.toLocaleString(language, { ...sign, maximumFractionDigits: 1 });
    const change = [difference !== null && figureText(difference, sign), share && h("small", {}, ` ${share}%`)];
    const place = [name, row, column].filter((each) => each !== null).join(" · ");
    const cells = [figureText(old), figureText(now), change].map((each) => h("td", { "data-align": "right" }, each));
    return h("tr", {}, h("th", { scope: "row" }, visible(place)), cells);
  });
  const names = ["runBefore", "runNow", "runChange"].map((name) => h("th", { "data-align": "right" }, say(name)));
  const head = h("thead", {}, h("tr", {}, h("th", {}, say("figure")), names));
  return h(
    "section.check.changes",
    {},
    h("h3", {}, say(since ? "runChanges" : "runChangesSinceSaved")),
    h("ul.soft", {}, causes),
    rows.length ? framed(h("table", {}, head, h("tbody", {}, rows))) : h("p", {}, say("runSameFigures")),
    omitted > 0 && h("p.soft", {}, say("runMoreChanges", count(omitted))),
    since && h("a.link", { href: runAddress(project, analysis, since) }, say("runCompared")),
  );
}

function inputs(all) {
  const line = ({ name, file, version, size: bytes, sha256 }) => {
    const facts = [version && say("version", version), size(bytes), name !== file && say("runInputAs", visible(name))];
    const hash = h("code", {}, `SHA-256 ${sha256}`);
    return h("li", {}, h("b", {}, visible(file)), " ", facts.filter(Boolean).join(" · "), hash);
  };
  return h("section.read", {}, h("h3", {}, say("runInputs")), h("ul", {}, all.map(line)));
}
