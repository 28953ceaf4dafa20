// A project's saved analyses: the list, and for each its form, its runs and its script.

import { json, projectPath, request } from "./api.js";
import { definitionView, menu, parameterFields, valueTexts } from "./definition.js";
import { attempt, confirmed } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { byline, empty, labelled, loaded, may, projectAddress, row, section, when } from "./parts.js";
import { analysisPath, endedBadly, rendered, runAddress, runBadge, runOrigin, runView, working } from "./runs.js";
import { openDraft } from "./saving.js";
import { schedulesSection } from "./schedules.js";
import { visible } from "./text.js";
import { uploadToLibrary } from "./transfers.js";
import { addWords, language, say } from "./words.js";

addWords({
  analysesTitle: ["Saved analyses", "已保存的分析"],
  analysesAll: ["All analyses", "全部分析"],
  analysesNone: ["No saved analyses yet", "还没有保存的分析"],
  analysesNoneHint: [
    "When a conversation has the answer that you need, select “Save as analysis” there. It can then run again on new data, with no model.",
    "在对话中得到所需的回答后，点击“保存为分析”。之后无需模型，就能用新数据再次运行。",
  ],
  analysesStopped: ["The last run gave no result:", "最近一次运行没有得出结果："],
  analysesDrafts: ["Your drafts", "你的草稿"],
  analysisToReview: ["Ready for your review", "等待你审阅"],
  analysisNotProved: ["Did not reproduce", "未能复现"],
  analysisNeverRun: ["Not run yet", "尚未运行"],
  analysisLastRun: ["Last run ", "上次运行："],
  analysisDelete: ["Delete this analysis", "删除这个分析"],
  analysisDeleteHint: [
    "“{}” will be removed for good, with all its versions, runs and schedules.",
    "“{}”及其所有版本、运行记录和定时运行都将被永久删除。",
  ],
  analysisDeleted: ["The analysis was deleted.", "分析已删除。"],
  analysisFileFor: ["File for {}", "用作 {} 的文件"],
  analysisChooseFile: ["Choose a file…", "请选择文件…"],
  analysisFileVersion: ["Version", "版本"],
  analysisLatest: ["Latest ({})", "最新（{}）"],
  analysisUpload: ["Upload a new version", "上传新版本"],
  analysisUploaded: ["{} is now at version {}.", "{} 现在是第 {} 版。"],
  analysisUploading: ["Wait until the upload has finished.", "请等待上传完成。"],
  analysisRuns: ["Runs", "运行记录"],
  analysisOlderRun: ["This is not the latest run.", "这不是最近的一次运行。"],
  analysisLatestRun: ["Open the latest", "打开最近一次"],
  analysisHow: ["How it works", "分析的内容"],
  analysisShowScript: ["Script, parameters and checks", "脚本、参数和检查"],
});

const POLL_EVERY = 2000;
const RUNS_AT_ONCE = 10;

/** The run that was just started here, which gets the focus once it is shown. */
let started = null;

export function analysesTab(app, project, [analysis, , run]) {
  return analysis ? analysisPage(app, project, analysis, run) : analysesList(app, project);
}

async function analysesList(app, project) {
  const path = projectPath(project.id);
  const [{ analyses }, { drafts }] = await Promise.all([
    json(`${path}/analyses`),
    may(project, "editor") ? json(`${path}/drafts`) : { drafts: [] },
  ]);
  const addressOf = ({ id }) => projectAddress(project.id, "analyses", id);
  const stopped = analyses.filter((each) => endedBadly(each.last_run));
  const linkTo = (analysis) => h("a", { href: addressOf(analysis) }, visible(analysis.name));
  const links = stopped.map((each, at) => [at > 0 && say("comma"), linkTo(each)]);
  const analysisRow = (analysis) => {
    const { name, version, last_run: run } = analysis;
    return row({
      symbol: endedBadly(run) ? "warning" : "analysis",
      title: visible(name),
      details: [run ? [say("analysisLastRun"), when(run.created)] : say("analysisNeverRun"), say("version", version)],
      href: addressOf(analysis),
      tools: run && runBadge(run),
    });
  };
  const draftRow = (draft) =>
    row({
      symbol: "edit",
      title: visible(draft.name),
      details: [say(draft.reproduced ? "analysisToReview" : "analysisNotProved"), when(draft.created)],
      onclick: () => openDraft(app, project, draft).addEventListener("close", () => list.isConnected && app.route()),
    });
  const list = h(
    "div.stack.analyses",
    {},
    stopped.length > 0 && notice("danger", say("analysesStopped"), links),
    analyses.length
      ? section(say("analysesTitle"), null, h("ul.rows", {}, analyses.map(analysisRow)))
      : empty("analysis", say("analysesNone"), say("analysesNoneHint")),
    drafts.length > 0 && section(say("analysesDrafts"), null, h("ul.rows", {}, drafts.map(draftRow))),
  );
  return list;
}

async function analysisPage(app, project, id, runId) {
  const path = analysisPath(project, id);
  const [analysis, { files }, history] = await Promise.all([
    json(rendered(path)),
    json(`${projectPath(project.id)}/files`),
    json(`${path}/runs?limit=${RUNS_AT_ONCE}`),
  ]);
  const [latest] = history.runs;
  const shownId = runId ?? latest?.id;
  const runPath = shownId && `${path}/runs/${encodeURIComponent(shownId)}`;
  // A link to a run that has gone still opens the analysis.
  const run = runPath && (await json(rendered(runPath)).catch((error) => error));
  const result = h("div.stack.result", { tabindex: -1 });
  const open = (id) => page.isConnected && app.open(runAddress(project, analysis, (started = id)));

  const start = async (body) => {
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    // The earlier figures go at once, so that nobody takes them for this run's.
    fill(result, working(say("runWorking"))).focus();
    announce(say("runWorking"));
    try {
      open((await json(`${path}/runs`, { method: "POST", body })).id);
    } catch (error) {
      fill(result, failureNotice(error));
      form.ariaBusy = null;
    }
  };
  const follow = async () => {
    if (!page.isConnected) return;
    const { status } = await json(runPath).catch((error) => (error.status ? {} : run));
    if (status === "running") setTimeout(follow, POLL_EVERY);
    else open(run.id);
  };
  const remove = async () => {
    const hint = say("analysisDeleteHint", visible(analysis.name));
    if (!(await confirmed(say("analysisDelete"), hint, say("delete")))) return;
    await request(path, { method: "DELETE" });
    announce(say("analysisDeleted"));
    app.open(projectAddress(project.id, "analyses"));
  };

  const form = runForm(project, analysis.definition, files, run, start);
  if (run instanceof Error) fill(result, failureNotice(run));
  else if (run) {
    const toLatest = latest && h("a", { href: runAddress(project, analysis, latest.id) }, say("analysisLatestRun"));
    fill(
      result,
      latest && latest.id !== run.id && notice("info", say("analysisOlderRun"), toLatest),
      runView({ app, project, analysis, start }, run),
    );
    if (run.status === "running") setTimeout(follow, POLL_EVERY);
    if (run.id === started && run.status !== "running") {
      started = null;
      announce(say(`runEnded_${run.status}`));
      // The frame puts the page in place once this has returned.
      setTimeout(() => {
        result.focus({ preventScroll: true });
        result.scrollIntoView({ block: "nearest" });
      });
    }
  }
  const missed = h("div.stack");
  const page = h(
    "div.stack.analyses",
    {},
    h("a.link.up", { href: projectAddress(project.id, "analyses") }, icon("chevron"), say("analysesAll")),
    section(
      visible(analysis.name),
      may(project, "editor") && iconButton("trash", say("analysisDelete"), () => attempt(remove)),
      missed,
      form,
    ),
    result,
    latest && runsSection(project, analysis, history, shownId),
    schedulesSection(project, analysis, missed),
    scriptSection(path, analysis),
  );
  return page;
}

/** Builds the form, which begins with the parameters and the files of the run that is `shown`. */
function runForm(project, definition, files, shown, start) {
  const parameters = parameterFields(definition, { values: shown?.parameters });
  const fileOf = (name) => shown?.inputs?.find((each) => each.name === name)?.file ?? name;
  const inputs = definition.inputs.map(({ name }) => inputField(project, name, files, fileOf(name)));
  const onsubmit = (event) => {
    event.preventDefault();
    start({ parameters: parameters.read(), files: Object.fromEntries(inputs.map(({ read }) => read())) });
  };
  const run = h("button.primary", {}, icon("play"), say("run"));
  return h("form.running", { onsubmit }, parameters.element, inputs.map(({ element }) => element), run);
}

const suffixOf = (name) => name.split(".").at(-1).toLowerCase();

/** Builds the choice of a library file and its version, for the input `name`. */
function inputField(project, name, files, preferred) {
  const same = files.find((each) => each.name.toLowerCase() === preferred.toLowerCase());
  const options = files.map((each) => [each.name, visible(each.name)]);
  const file = menu(same ? options : [["", say("analysisChooseFile")], ...options], same?.name, {
    required: true,
    onchange: () => showVersions(),
  });
  const [version, progress] = [menu([]), h("div.progress")];
  const showVersions = async () => {
    const chosen = file.value;
    fill(version);
    if (!chosen) return;
    const path = `${projectPath(project.id)}/versions/${encodeURIComponent(chosen)}`;
    // Without the list, a run still reads the latest version.
    const { versions } = await json(path).catch(() => ({ versions: [] }));
    if (chosen !== file.value) return;
    const option = ({ version, created }, at) => {
      const words = `${version} · ${new Date(created).toLocaleDateString(language, { dateStyle: "medium" })}`;
      return h("option", { value: at ? version : "" }, at ? words : say("analysisLatest", words));
    };
    fill(version, versions.map(option));
  };
  const upload = async () => {
    const [picked] = picker.files;
    if (!picked) return;
    const current = file.value || name;
    // A workbook could not be read under the name of a CSV file, so it keeps its own.
    const target = suffixOf(picked.name) === suffixOf(current) ? current : picked.name;
    const bar = h("progress", { "aria-label": say("uploading", visible(target)) });
    // A run that began now would read the old version.
    file.setCustomValidity(say("analysisUploading"));
    fill(progress, bar);
    try {
      const onProgress = (share) => (bar.value = share);
      const added = await uploadToLibrary(project, picked, { name: target, onProgress });
      if (![...file.options].some(({ value }) => value === added.name))
        file.append(h("option", { value: added.name }, visible(added.name)));
      file.value = added.name;
      await showVersions();
      announce(fill(progress, h("small", {}, say("analysisUploaded", visible(added.name), added.version))).textContent);
    } catch (error) {
      fill(progress, failureNotice(error));
    }
    file.setCustomValidity("");
    picker.value = "";
  };
  const picker = h("input", { type: "file", hidden: true, onchange: upload });
  showVersions();
  const element = h(
    "div.input",
    { role: "group", "aria-label": visible(name) },
    labelled(say("analysisFileFor", visible(name)), file),
    labelled(say("analysisFileVersion"), version),
    may(project, "editor") && [button("plain", say("analysisUpload"), () => picker.click(), "upload"), picker],
    progress,
  );
  const read = () => [name, version.value ? { name: file.value, version: Number(version.value) } : file.value];
  return { element, read };
}

function runsSection(project, analysis, history, shownId) {
  const list = h("ul.rows.runs");
  let before;
  const runRow = (run) => {
    const element = row({
      symbol: endedBadly(run) ? "warning" : "history",
      title: valueTexts(run.parameters, analysis.definition).join(" · ") || when(run.created),
      details: [runOrigin(run)],
      href: runAddress(project, analysis, run.id),
      tools: runBadge(run),
    });
    if (run.id === shownId) element.querySelector("a").ariaCurrent = "true";
    return element;
  };
  const show = ({ runs, next }) => {
    const rows = runs.map(runRow);
    list.append(...rows);
    [before, more.hidden] = [next, !next];
    return rows;
  };
  const showMore = async () => {
    const query = new URLSearchParams({ limit: RUNS_AT_ONCE, before });
    const older = await json(`${analysisPath(project, analysis.id)}/runs?${query}`);
    if (query.get("before") === before) show(older)[0]?.querySelector("a").focus();
  };
  const more = button("quiet", say("more"), () => attempt(showMore));
  show(history);
  return section(say("analysisRuns"), null, list, more);
}

function scriptSection(path, analysis) {
  const options = analysis.versions.map(({ version }) => [version, say("version", version)]);
  const onchange = () => {
    view.reload();
    details.open = true;
  };
  const version = menu(options, null, { "aria-label": say("analysisFileVersion"), onchange });
  const view = loaded(async () => {
    const isLatest = Number(version.value) === analysis.version;
    const shown = isLatest ? analysis : await json(`${rendered(path)}?version=${version.value}`);
    const origin = h("small", {}, say("version", shown.version), " · ", byline(shown.author, shown.created));
    return [origin, definitionView(shown.definition, shown.code)];
  });
  const details = h("details.step.how", {}, h("summary", {}, icon("chevron"), say("analysisShowScript")), view);
  return section(say("analysisHow"), options.length > 1 && version, details);
}
