// Saves a report shortly after each change. It replaces another tab's version only if the user says so.

import { json } from "./api.js";
import { openDialog } from "./dialogs.js";
import { announce, button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { addWords, say } from "./words.js";

addWords({
  reportDraft: ["First draft", "初稿"],
  reportSaving: ["Saving…", "正在保存…"],
  reportSaved: ["Saved", "已保存"],
  reportNotSaved: ["Not saved", "未保存"],
  reportChangedTitle: ["This report was changed elsewhere.", "这份报告已在别处被修改。"],
  reportChanged: ["Your changes here are not saved. Which version should stay?", "你在这里的修改尚未保存。要保留哪个版本？"],
  reportTakeTheirs: ["Load the other", "载入另一个版本"],
  reportKeepMine: ["Keep this one", "保留这个版本"],
  reportUnsaved: ["Your latest changes to the report are not saved.", "你对报告的最新修改尚未保存。"],
  reportReopen: ["Back to the report", "返回报告"],
});

const DELAY = 800;

export class Saver {
  status = h("small.saving");
  problem = h("div.problem");
  #path;
  #getReport;
  #reload;
  #revision = null;
  #isChanged = false;
  /** Whether another version is saved, and the user has yet to choose. */
  #isBehind = false;
  #timer;
  /** Each save waits for the one before it, whose revision it needs. */
  #saving = Promise.resolve();
  #pending = 0;
  #beforeLeaving = (event) => (this.#isChanged || this.#pending > 0) && event.preventDefault();

  /** `reload` shows the stored report in place of this one. */
  constructor(path, getReport, reload) {
    [this.#path, this.#getReport, this.#reload] = [path, getReport, reload];
    addEventListener("beforeunload", this.#beforeLeaving);
  }

  /** What another editor needs to go on from here. */
  get state() {
    return { report: this.#getReport(), revision: this.#revision, isChanged: this.#isChanged };
  }

  begin(revision) {
    [this.#revision, this.#isChanged, this.#isBehind] = [revision, false, false];
    fill(this.status, say(revision ? "reportSaved" : "reportDraft"));
    fill(this.problem);
  }

  changed() {
    this.#isChanged = true;
    if (!this.problem.hasChildNodes()) fill(this.status, say("reportSaving"));
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#save(), DELAY);
  }

  /** Saves what is left when the editor closes. If that fails, the user can `reopen` it. */
  async finish(reopen) {
    clearTimeout(this.#timer);
    await this.#save();
    removeEventListener("beforeunload", this.#beforeLeaving);
    if (!this.#isChanged) return;
    const back = button("primary", say("reportReopen"), () => {
      dialog.close();
      reopen();
    });
    const dialog = openDialog("narrow", say("report"), h("p", {}, say("reportUnsaved")), h("div.actions", {}, back));
  }

  #save(isForced = false) {
    this.#pending += 1;
    this.#saving = this.#saving.then(() => this.#send(isForced)).finally(() => (this.#pending -= 1));
    return this.#saving;
  }

  async #send(isForced) {
    if (!this.#isChanged || (this.#isBehind && !isForced)) return;
    this.#isChanged = this.#isBehind = false;
    try {
      const { revision } = isForced ? await json(this.#path) : { revision: this.#revision };
      const body = { report: this.#getReport(), revision };
      this.#revision = (await json(this.#path, { method: "PUT", body })).revision;
      fill(this.status, say(this.#isChanged ? "reportSaving" : "reportSaved"));
      fill(this.problem);
    } catch (error) {
      [this.#isChanged, this.#isBehind] = [true, error.code === "report_changed"];
      fill(this.status, say("reportNotSaved"));
      const retry = button("plain", say("retry"), () => this.#save());
      fill(this.problem, this.#isBehind ? this.#conflict() : failureNotice(error, retry));
    }
  }

  #conflict() {
    announce(`${say("reportChangedTitle")} ${say("reportChanged")}`);
    const theirs = button("plain", say("reportTakeTheirs"), this.#reload);
    const mine = button("plain", say("reportKeepMine"), () => this.#save(true));
    return notice("warning", say("reportChangedTitle"), say("reportChanged"), h("div.actions", {}, theirs, mine));
  }
}
