// Saves a conversation as an analysis: the model drafts it, a new sandbox proves it, and a person reviews it.

import { json, projectPath, request } from "./api.js";
import { definitionEditor, definitionView, menu } from "./definition.js";
import { attempt, openDialog } from "./dialogs.js";
import { announce, button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { labelled, may, projectAddress, submitHandler, when } from "./parts.js";
import { prose } from "./prose.js";
import { rendered, working } from "./runs.js";
import { recall, remember } from "./saved.js";
import { framed } from "./tables.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  draftIntro: [
    "The model turns this conversation into one script, which then runs on new data with no model. You review it before it is saved.",
    "模型会把这个对话整理成一个脚本，之后无需模型就能用新数据运行。保存之前由你审阅。",
  ],
  draftNoProject: [
    "An analysis is kept in a project. Make a project first, or ask an owner of one to make you an editor.",
    "分析保存在项目中。请先新建一个项目，或请项目的所有者将你设为编辑者。",
  ],
  draftInstructions: ["Instructions (optional)", "补充说明（可选）"],
  draftExample: ["Make the month and the region parameters.", "把月份和地区设为参数。"],
  draftStart: ["Draft it", "生成草稿"],
  draftWorking: ["The model writes the script, and a new sandbox tries it…", "模型正在编写脚本，并在新的沙箱中试运行…"],
  draftPatience: [
    "This can take a few minutes. You can close this, or the page: select “Save as analysis” again to come back to it.",
    "这可能需要几分钟。你可以关闭此窗口或页面，之后再次点击“保存为分析”即可继续。",
  ],
  draftLost: ["The draft was not finished. Try again.", "草稿未能完成，请重试。"],
  draftReady: ["The draft of the analysis is ready.", "分析的草稿已生成。"],
  draftMade: ["Drafted ", "生成于 "],
  draftProved_true: ["It reproduces the conversation’s figures.", "已复现对话中的数字。"],
  draftProved_false: ["It does not reproduce the conversation, so it cannot be saved.", "未能复现对话的结果，因此无法保存。"],
  draftProvedHint: [
    "That does not show that it is right for other data, so read the script.",
    "这并不代表它对其他数据也正确，请阅读脚本。",
  ],
  draftInConversation: ["Conversation", "对话中"],
  draftInScript: ["Script", "脚本得出"],
  draftNotFound: ["not found", "未复现"],
  draftReads: ["How the report reads", "报告效果"],
  draftAdds: ["Saving adds {} to the project’s library.", "保存时会把 {} 添加到项目的资料库。"],
  draftDiffers: [
    "The library has other content under the name {}. Runs will read the library’s.",
    "资料库中的 {} 与对话所用的内容不同，运行时将读取资料库中的版本。",
  ],
  draftReplaces: ["This becomes version {} of “{}”, and its schedules will run it.", "这将成为第 {} 版的“{}”，其定时运行也会改用这个版本。"],
  draftAgain: ["Draft again", "重新生成"],
  draftDiscard: ["Discard", "丢弃"],
  draftProve: ["Prove again", "重新验证"],
  draftProving: ["A new sandbox tries it…", "正在新的沙箱中试运行…"],
  draftSaved: ["The analysis was saved.", "分析已保存。"],
});

const POLL_EVERY = 2000;
const RIGHT = { "data-align": "right" };
const MAX_NAME = 80;
const MAX_INSTRUCTIONS = 2000;

/** Edits that are not proved yet, by draft, so that closing the dialog loses none. */
const edits = new Map();

export async function openSaveAnalysis(app, chat) {
  const projects = app.projects.filter((each) => may(each, "editor"));
  const own = projects.find(({ id }) => id === chat.projectId);
  const project = own ?? projects.find(({ id }) => id === recall("draftedIn")) ?? projects[0];
  if (!project) return void openDialog("narrow", say("saveAnalysis"), h("p", {}, say("draftNoProject")));
  const saving = new Saving(app, chat.id, project, own ? [] : projects);
  await saving.resume();
}

/** Opens the review of a draft that is already there, and returns its dialog. */
export function openDraft(app, project, draft) {
  const saving = new Saving(app, draft.conversation, project, []);
  saving.resume(draft.id);
  return saving.dialog;
}

class Saving {
  #app;
  #conversation;
  #project;
  #choices;
  /** The draft that was last under review. */
  #shown = null;
  #instructions = h("textarea.field", { rows: 3, maxlength: MAX_INSTRUCTIONS, placeholder: say("draftExample") });
  #body = h("div.stages", { tabindex: -1 }, working(say("loading")));
  dialog = openDialog("drafting", say("saveAnalysis"), this.#body);

  /** `choices` are the projects to choose among, for a conversation that has none. */
  constructor(app, conversation, project, choices) {
    [this.#app, this.#conversation, this.#project, this.#choices] = [app, conversation, project, choices];
  }

  get #path() {
    return projectPath(this.#project.id);
  }

  /** Goes on from where the conversation's draft is: not begun, being written, or ready. */
  async resume(id) {
    try {
      id ??= await this.#awaitDraft();
      if (id) await this.#review(id);
      else this.#ask(id === null && notice("warning", null, say("draftLost")));
    } catch (error) {
      this.#show(failureNotice(error, button("plain", say("retry"), () => this.resume(id))));
    }
  }

  /** Resolves to the id of the latest draft, to undefined if there is none, or to null if drafting ended with none. */
  async #awaitDraft() {
    const look = async () => {
      const { drafts, drafting } = await json(`${this.#path}/drafts`);
      const latest = drafts.find(({ conversation }) => conversation === this.#conversation);
      return [latest?.id, drafting.includes(this.#conversation)];
    };
    const [earlier, wasDrafting] = await look();
    if (!wasDrafting) return earlier;
    this.#showProgress();
    while (this.dialog.open) {
      await new Promise((resolve) => setTimeout(resolve, POLL_EVERY));
      const [latest, isDrafting] = await look();
      if (!isDrafting) return latest === earlier ? null : latest;
    }
  }

  #show(...content) {
    fill(this.#body, content).focus({ preventScroll: true });
    this.dialog.scrollTop = 0;
  }

  #showProgress() {
    const close = button("plain", say("close"), () => this.dialog.close());
    const bar = h("progress", { "aria-label": say("draftWorking") });
    const patience = h("p.soft", {}, say("draftPatience"));
    this.#show(h("p", {}, say("draftWorking")), bar, patience, h("div.actions", {}, close));
    announce(say("draftWorking"));
  }

  #ask(problem) {
    const projects = menu(this.#choices.map(({ id, name }) => [id, visible(name)]), this.#project.id, {
      onchange: () => (this.#project = this.#choices[projects.selectedIndex]),
    });
    const onsubmit = (event) => {
      event.preventDefault();
      this.#draft();
    };
    const cancel = button("plain", say("cancel"), () => this.dialog.close());
    this.#show(
      h(
        "form.stack",
        { onsubmit },
        h("p", {}, say("draftIntro")),
        this.#choices.length > 0 && labelled(say("project"), projects),
        labelled(say("draftInstructions"), this.#instructions),
        problem,
        h("div.actions", {}, cancel, h("button.primary", {}, say("draftStart"))),
      ),
    );
  }

  async #draft() {
    remember("draftedIn", this.#project.id);
    this.#showProgress();
    const body = { conversation: this.#conversation, instructions: this.#instructions.value.toWellFormed() };
    try {
      const { id, reproduced } = await json(`${this.#path}/drafts`, { method: "POST", body });
      // The new draft takes the old one's place, unless only the old one can be saved.
      if (this.#shown && (reproduced || !this.#shown.reproduced))
        await request(this.#shown.path, { method: "DELETE" }).catch(() => {});
      announce(say("draftReady"));
      await this.resume(id);
    } catch (error) {
      // A proxy may give up on the request while the server goes on.
      if (error.code === "offline") await this.resume();
      else if (this.dialog.open) this.#ask(failureNotice(error));
      else await attempt(() => Promise.reject(error));
    }
  }

  async #review(id) {
    const path = `${this.#path}/drafts/${encodeURIComponent(id)}`;
    const [draft, { analyses }] = await Promise.all([json(rendered(path)), json(`${this.#path}/analyses`)]);
    this.#shown = { path, reproduced: draft.reproduced };
    if (edits.has(id)) return this.#edit(draft, path);
    const listed = (names) => names.map(visible).join(say("comma"));
    const replaces = h("small", { role: "status" });
    const oninput = () => {
      const old = analyses.find((each) => each.name.toLowerCase() === name.value.trim().toLowerCase());
      fill(replaces, old && say("draftReplaces", old.version + 1, visible(old.name)));
    };
    const name = h("input.field", { value: draft.name, required: true, maxlength: MAX_NAME, oninput });
    name.readOnly = Boolean(draft.repairs);
    const save = async () => {
      const body = { draft: id, digest: draft.digest, name: name.value };
      const saved = await json(`${this.#path}/analyses`, { method: "POST", body });
      this.dialog.close();
      announce(say("draftSaved"));
      this.#app.open(projectAddress(this.#project.id, "analyses", saved.id));
    };
    const discard = async () => {
      await request(path, { method: "DELETE" });
      this.dialog.close();
    };
    oninput();
    this.#showForm(
      save,
      [
        proof(draft),
        draft.reproduced && draft.adds.length > 0 && notice("info", null, say("draftAdds", listed(draft.adds))),
        draft.differs.length > 0 && notice("warning", null, say("draftDiffers", listed(draft.differs))),
        draft.report && h("section.reads", {}, h("h3", {}, say("draftReads")), prose(draft.prose)),
        definitionView(draft.definition, draft.code),
        h(
          "div.toolbar",
          {},
          h("small", {}, say("draftMade"), when(draft.created)),
          button("quiet", say("draftAgain"), () => this.#ask(), "retry"),
          button("quiet", say("draftDiscard"), () => attempt(discard), "trash"),
        ),
      ],
      draft.reproduced && labelled(say("name"), name),
      button(draft.reproduced ? "plain" : "primary", say("edit"), () => this.#edit(draft, path), "edit"),
      h("button.primary", { disabled: !draft.reproduced }, say("save")),
      draft.reproduced && replaces,
    );
  }

  #edit({ id, definition }, path) {
    if (!edits.has(id)) edits.set(id, structuredClone(definition));
    const leave = () => {
      edits.delete(id);
      return this.resume(id);
    };
    const prove = async (status) => {
      announce(fill(status, working(say("draftProving"))).textContent);
      const { reproduced } = await json(path, { method: "PUT", body: { definition: edits.get(id) } });
      announce(say(`draftProved_${reproduced}`));
      await leave();
    };
    const cancel = button("plain", say("cancel"), leave);
    this.#showForm(prove, definitionEditor(edits.get(id)), cancel, h("button.primary", {}, say("draftProve")));
  }

  /** Shows `content` above controls that stay in sight. `submit` gets the place where a failure would be shown. */
  #showForm(submit, content, ...controls) {
    const status = h("div.outcome");
    const onsubmit = submitHandler(status, () => submit(status));
    const form = h("form.review", { onsubmit }, h("div.contents", {}, content), h("footer", {}, status, controls));
    this.#show(form);
  }
}

/** Shows, figure by figure, whether the script gave what the conversation did. */
function proof({ reproduced, problems, figures }) {
  const names = ["figure", "draftInConversation", "draftInScript"].map((name, at) => h("th", at ? RIGHT : {}, say(name)));
  const rows = figures.map(({ label, text, found }) => {
    const agrees = found !== null;
    const outcome = agrees
      ? [visible(found), icon("check"), h("span.unseen", {}, say("agrees_true"))]
      : say("draftNotFound");
    const cells = [h("td", {}, visible(label)), [visible(text), outcome].map((each) => h("td", RIGHT, each))];
    return h("tr", { "data-agrees": String(agrees) }, cells);
  });
  return h(
    "section.check",
    { "data-agrees": String(reproduced) },
    h("h3", {}, icon(reproduced ? "verify" : "warning"), say(`draftProved_${reproduced}`)),
    reproduced && h("p.soft", {}, say("draftProvedHint")),
    problems.map(({ message }) => h("p.reason", { dir: "auto" }, visible(message))),
    rows.length > 0 && framed(h("table", {}, h("thead", {}, h("tr", {}, names)), h("tbody", {}, rows))),
  );
}
