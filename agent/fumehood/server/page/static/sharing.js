// Shares a conversation or its report, and lists what others have shared.

import { conversationPath, json, request } from "./api.js";
import { copyButton } from "./copying.js";
import { menu } from "./definition.js";
import { attempt, openDialog } from "./dialogs.js";
import { announce, button, fill, h, iconButton } from "./dom.js";
import { failureNotice } from "./failures.js";
import { byline, labelled, loaded, personName, row, section, submitHandler } from "./parts.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  shareTitle: ["Share this conversation", "分享这个对话"],
  shareWith: ["With", "分享给"],
  shareProject: ["Everyone in {}", "{} 的所有成员"],
  sharePerson: ["One person…", "指定的人…"],
  sharePersonName: ["Their name", "对方的名称"],
  shareWhat: ["They can", "对方可以"],
  shareGrant_read: ["Read the conversation", "阅读对话"],
  shareGrant_continue: ["Read it, and continue in a copy", "阅读对话，并在副本中继续"],
  shareGrant_report: ["Read only the report", "仅阅读报告"],
  shareHint_read: [
    "They see its questions, code, files and report, and all that you add later.",
    "对方能看到其中的提问、代码、文件和报告，以及你之后添加的内容。",
  ],
  shareHint_continue: [
    "They see all of it, and all that you add later. A copy stays theirs if you stop sharing.",
    "对方能看到全部内容，以及你之后添加的内容。取消分享后，已创建的副本仍归对方所有。",
  ],
  shareHint_report: [
    "They see what “Report” shows, without its appendix, and none of the conversation.",
    "对方只能看到“报告”中的内容（不含附录），看不到对话本身。",
  ],
  shareRoles: [
    "Someone whose role may not read this conversation’s sources will not see it.",
    "如果对方的角色无权读取这个对话的数据来源，就看不到它。",
  ],
  shareHolders: ["Who has it now", "当前分享对象"],
  shareNobody: ["Only you can see it.", "只有你能看到。"],
  shareStop: ["Stop sharing with {}", "取消对 {} 的分享"],
  shareStopped: ["It is no longer shared with {}.", "已取消对 {} 的分享。"],
  shareMade: ["It is shared with {}.", "已分享给 {}。"],
  shareLink: ["Link, for those who have it", "链接（仅分享对象可打开）"],
  shareCopyLink: ["Copy the link", "复制链接"],
  sharedHere: ["Shared with this project", "分享到这个项目的内容"],
  sharedAs_read: ["to read", "可阅读"],
  sharedAs_continue: ["to read or copy", "可阅读或创建副本"],
  sharedAs_report: ["report only", "仅报告"],
});

const PAGE = 50;
/** The three things that a share can allow, as the route names them. */
const GRANTS = {
  read: { part: "conversation", access: "read" },
  continue: { part: "conversation", access: "continue" },
  report: { part: "report", access: "read" },
};

const grantOf = ({ part, access }) => (part === "report" ? part : access);
const holderOf = ({ person, project_name: name }) => (person ? personName(person) : say("shareProject", visible(name)));

export function openShare(app, chat) {
  const path = `${conversationPath(chat.id)}/shares`;
  const unshare = async (share) => {
    await request(`${path}/${encodeURIComponent(share.id)}`, { method: "DELETE" });
    announce(say("shareStopped", holderOf(share)));
    await holders.reload();
  };
  const holderRow = (share) =>
    row({
      symbol: share.person ? "people" : "project",
      title: holderOf(share),
      details: [say(`shareGrant_${grantOf(share)}`)],
      tools: iconButton("close", say("shareStop", holderOf(share)), () => attempt(() => unshare(share))),
    });
  const holders = loaded(async () => {
    const { shares } = await json(path);
    return shares.length ? h("ul.rows", {}, shares.map(holderRow)) : h("p.soft", {}, say("shareNobody"));
  });
  const share = async (body) => {
    announce(say("shareMade", holderOf(await json(path, { method: "POST", body }))));
    await holders.reload();
  };
  const address = new URL(`#c=${chat.id}`, location.href).href;
  const onfocus = () => link.select();
  const link = h("input.field", { readonly: true, value: address, "aria-label": say("shareLink"), onfocus });
  const form = shareForm(app, chat, share);
  openDialog(
    "medium.sharing",
    say("shareTitle"),
    form,
    h("h3", {}, say("shareHolders")),
    holders,
    h("h3", {}, say("shareLink")),
    h("div.toolbar", {}, link, copyButton(say("shareCopyLink"), () => address)),
  );
  form.querySelector("select").focus();
}

function shareForm(app, chat, share) {
  const name = h("input.field", { required: true, maxlength: 200, autocapitalize: "off", autocomplete: "off" });
  const [person, hint, problem] = [labelled(say("sharePersonName"), name), h("span"), h("div.problem")];
  const onchange = () => {
    person.hidden = name.disabled = whom.value !== "";
    fill(hint, say(`shareHint_${grant.value}`));
  };
  const projects = app.projects.map(({ id, name }) => [id, say("shareProject", visible(name))]);
  const whom = menu([...projects, ["", say("sharePerson")]], chat.project?.id ?? "", { onchange });
  const grant = menu(Object.keys(GRANTS).map((each) => [each, say(`shareGrant_${each}`)]), null, { onchange });
  const onsubmit = submitHandler(problem, async () => {
    const holder = whom.value ? { project: whom.value } : { person: name.value.trim().toWellFormed() };
    await share({ ...holder, ...GRANTS[grant.value] });
    name.value = "";
  });
  const form = h(
    "form.stack",
    { onsubmit },
    labelled(say("shareWith"), whom),
    person,
    labelled(say("shareWhat"), grant, [hint, " ", say("shareRoles")]),
    problem,
    h("button.primary", {}, say("share")),
  );
  onchange();
  return form;
}

/** Lists what is shared with the person: through one project, or else all of it. It is hidden if nothing is. */
export function sharedList(app, project) {
  const place = h("div.stack", {}, h("p.soft.loading", {}, say("loading")));
  const sharedRow = (each) =>
    row({
      symbol: each.part === "report" ? "report" : "chat",
      title: visible(each.title || say("untitled")),
      details: [byline(each.owner, each.updated), say(`sharedAs_${grantOf(each)}`)],
      href: `#c=${each.id}`,
    });
  const rows = h("ul.rows");
  const more = button("quiet", say("more"), () => attempt(load));
  const load = async () => {
    const offset = rows.children.length;
    const query = new URLSearchParams({ limit: PAGE, offset, ...(project && { project: project.id }) });
    const { conversations } = await json(`/v1/shared?${query}`);
    if (offset !== rows.children.length) return;
    rows.append(...conversations.map(sharedRow));
    more.hidden = conversations.length < PAGE;
    if (offset) rows.children[offset]?.querySelector("a").focus();
  };
  const show = async () => {
    try {
      await load();
      fill(place, project ? section(say("sharedHere"), null, rows, more) : [rows, more]).hidden = !rows.children.length;
    } catch (error) {
      fill(place, failureNotice(error, button("plain", say("retry"), show)));
    }
  };
  show();
  return place;
}
