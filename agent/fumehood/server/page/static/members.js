// A project's members, and its renaming and deletion.

import { json, projectPath, request } from "./api.js";
import { attempt, confirmed } from "./dialogs.js";
import { announce, button, fill, h, iconButton } from "./dom.js";
import { failureNotice } from "./failures.js";
import { formDialog, labelled, LEVELS, loaded, may, personName, row, section } from "./parts.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  level_viewer: ["Viewer", "查看者"],
  level_editor: ["Editor", "编辑者"],
  level_owner: ["Owner", "所有者"],
  memberLevels: [
    "A viewer reads, asks and runs analyses. An editor also changes files, notes and analyses. An owner also manages members and sources.",
    "查看者可以阅读、提问和运行分析；编辑者还可以修改文件、笔记和分析；所有者还可以管理成员和数据源。",
  ],
  memberName: ["Their sign-in name", "对方的登录名"],
  memberLevel: ["Level", "权限"],
  memberLevelOf: ["Level of {}", "{} 的权限"],
  memberAdd: ["Add", "添加"],
  memberSet: ["{}: {}", "{}：{}"],
  memberYou: ["you", "你"],
  memberRemove: ["Remove", "移除"],
  memberRemoveTitle: ["Remove {}?", "移除 {}？"],
  memberRemoveHint: [
    "They keep their own conversations. What they shared with the project is no longer shared.",
    "对方会保留自己的对话，其分享给项目的内容将不再分享。",
  ],
  memberLeave: ["Leave the project", "退出项目"],
  memberLeaveHint: [
    "You keep your own conversations. Only an owner can add you to “{}” again.",
    "你会保留自己的对话。只有所有者才能再次将你加入“{}”。",
  ],
  memberStepDown: ["Stop being an owner?", "不再担任所有者？"],
  memberStepDownHint: ["Only another owner can undo this.", "只有其他所有者才能撤销此操作。"],
  memberChange: ["Change", "更改"],
  projectSettings: ["This project", "此项目"],
  projectRename: ["Rename the project", "重命名项目"],
  projectDelete: ["Delete the project", "删除项目"],
  projectDeleteHint: [
    "“{}” will be deleted for everyone and for good, with its files, notes, analyses and runs. Members keep their own conversations.",
    "“{}”及其文件、笔记、分析和运行记录将对所有人永久删除。成员会保留自己的对话。",
  ],
  projectDeleted: ["The project was deleted.", "项目已删除。"],
});

const memberPath = (project, name) => `${projectPath(project.id)}/members/${encodeURIComponent(name)}`;
const setLevel = (project, name, level) => json(memberPath(project, name), { method: "PUT", body: { level } });

export function membersTab(app, project) {
  const leave = button("plain", say("memberLeave"), () => attempt(() => leaveProject(app, project)), "leave");
  leave.hidden = true;
  const list = loaded(async () => {
    const { members } = await json(`${projectPath(project.id)}/members`);
    const [me, others] = [true, false].map((isMe) => members.filter(({ name }) => (name === app.me.name) === isMe));
    // A project needs an owner, so its last one can neither leave nor step down.
    const isFree = others.some(({ level }) => level === "owner");
    leave.hidden = !me.length || !isFree;
    return h("ul.rows", {}, [...me, ...others].map((member) => memberRow(app, project, member, isFree, list.reload)));
  });
  const owning = may(project, "owner") && [
    button("plain", say("projectRename"), () => renameProject(app, project), "edit"),
    button("plain.risky", say("projectDelete"), () => attempt(() => deleteProject(app, project)), "trash"),
  ];
  const form = owning && addForm(project, list.reload);
  return [
    section(say("tab_members"), null, h("p.soft", {}, say("memberLevels")), form, list),
    section(say("projectSettings"), null, h("div.toolbar", {}, owning, leave)),
  ];
}

function levelChoice(label, current, onchange) {
  const options = LEVELS.map((value) => h("option", { value, selected: value === current }, say(`level_${value}`)));
  return h("select.field", { "aria-label": label, onchange }, options);
}

function addForm(project, onAdded) {
  const words = say("memberName");
  const attributes = { required: true, autocapitalize: "off", autocomplete: "off", spellcheck: "false" };
  const field = h("input.field", { ...attributes, maxlength: 200, "aria-label": words, placeholder: words });
  const level = levelChoice(say("memberLevel"), "viewer");
  const problem = h("div.problem");
  const onsubmit = async (event) => {
    event.preventDefault();
    const typed = field.value.trim().toWellFormed();
    // The browser would resolve dots, and send the request to another route.
    if (/^\.{0,2}$/.test(typed)) return field.select();
    try {
      const member = await setLevel(project, typed, level.value);
      announce(say("memberSet", personName(member.name), say(`level_${member.level}`)));
      field.value = "";
      fill(problem);
      await onAdded();
    } catch (error) {
      fill(problem, failureNotice(error));
    }
  };
  const add = h("button.primary", {}, say("memberAdd"));
  return h("form.stack", { onsubmit }, h("div.toolbar", {}, field, level, add), problem);
}

function memberRow(app, project, member, isFree, reload) {
  const [name, isMe] = [personName(member.name), member.name === app.me.name];
  const change = async ({ target }) => {
    const agrees = !isMe || (await confirmed(say("memberStepDown"), say("memberStepDownHint"), say("memberChange")));
    if (!agrees || !(await attempt(() => setLevel(project, member.name, target.value)))) target.value = member.level;
    else if (isMe) app.route();
    else announce(say("memberSet", name, say(`level_${(member.level = target.value)}`)));
  };
  const remove = async () => {
    if (!(await confirmed(say("memberRemoveTitle", name), say("memberRemoveHint"), say("memberRemove")))) return;
    await request(memberPath(project, member.name), { method: "DELETE" });
    await reload();
  };
  const tools =
    may(project, "owner") && (!isMe || isFree)
      ? [
          levelChoice(say("memberLevelOf", name), member.level, change),
          !isMe && iconButton("close", say("remove", name), () => attempt(remove)),
        ]
      : h("span.soft", {}, say(`level_${member.level}`));
  const item = row({ title: [name, isMe && [" ", h("span.badge", {}, say("memberYou"))]], tools });
  item.firstChild.prepend(h("span.avatar", { "aria-hidden": "true" }, [...name][0]?.toUpperCase()));
  return item;
}

function renameProject(app, project) {
  const field = h("input.field", { required: true, maxlength: 80, value: project.name });
  const rename = async () => {
    await request(projectPath(project.id), { method: "PATCH", body: { name: field.value.toWellFormed() } });
    app.route();
  };
  formDialog("narrow", say("projectRename"), say("rename"), rename, labelled(say("name"), field));
  field.select();
}

async function leaveProject(app, project) {
  const hint = say("memberLeaveHint", visible(project.name));
  if (!(await confirmed(say("memberLeave"), hint, say("memberLeave")))) return;
  await request(memberPath(project, app.me.name), { method: "DELETE" });
  app.go(null);
  await app.refreshProjects();
}

async function deleteProject(app, project) {
  if (!(await confirmed(say("projectDelete"), say("projectDeleteHint", visible(project.name)), say("delete")))) return;
  await request(projectPath(project.id), { method: "DELETE" });
  announce(say("projectDeleted"));
  app.go(null);
  await app.refreshProjects();
}
