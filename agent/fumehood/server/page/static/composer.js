// The box for a question or a cell, with its files and the questions that they suggest.

import { listed, MAX_FILES } from "./attaching.js";
import { Chip } from "./chips.js";
import { attempt } from "./dialogs.js";
import { announce, button, deliberate, fill, h, iconButton, notice } from "./dom.js";
import { breakLine, fit, holdCode, isEnter } from "./editing.js";
import { icon } from "./icons.js";
import { size, visible } from "./text.js";
import { say } from "./words.js";

const touch = matchMedia("(pointer: coarse)");

export class Composer {
  /** The attached files, by name. */
  chips = new Map();
  /** Resolves once the server has given up the files that were removed. */
  removals = Promise.resolve();
  #app;
  #onFiles;
  #onTakeBack;
  #isBusy = false;
  #isCode = false;
  #field = h("textarea", { rows: 1 });
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #list = h("ul.chips", { "aria-label": say("files") });
  #problem = h("div");
  #noModel = h("div");
  #model = h("span.model");
  #keys = h("small.keys");
  #ideas = h("div.ideas", { role: "group", "aria-label": say("suggestions") });
  #mode = iconButton("code", say("writeCode"), () => {
    this.isCode = !this.#isCode;
    this.focus();
  });
  #send = h("button.send");
  #stop;

  constructor(app, { onSend, onStop, onFiles, onTakeBack }) {
    this.#app = app;
    this.#onFiles = onFiles;
    this.#onTakeBack = onTakeBack;
    this.#stop = button("stop", say("stop"), deliberate(onStop), "stop");
    const onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isBusy && this.text.trim()) onSend(this.text.trim(), this.#isCode);
      else this.#field.focus();
    };
    const attach = iconButton("clip", say("addFiles"), () => this.pick());
    const row = h("div.row", {}, attach, this.#mode, this.#keys, this.#model, this.#send, this.#stop);
    const form = h("form", { onsubmit }, this.#list, this.#field, row, this.#picker);
    this.element = h("div.composer", {}, this.#noModel, this.#problem, this.#ideas, form);
    this.#field.addEventListener("input", () => this.#fit());
    this.#field.addEventListener("keydown", (event) => {
      if (!isEnter(event)) return;
      // As in a notebook, Shift+Enter runs code. A phone has no such key, so there Enter never sends.
      const sends = this.#isCode ? event.shiftKey : !event.shiftKey && !touch.matches;
      if (sends || event.ctrlKey || event.metaKey) form.requestSubmit();
      else if (this.#isCode) breakLine(this.#field);
      else return;
      event.preventDefault();
    });
    this.#picker.addEventListener("change", () => {
      this.add(listed(this.#picker.files));
      this.#picker.value = "";
    });
    this.isCode = false;
    this.showModel(app.model);
    this.setBusy(false);
  }

  get text() {
    return this.#field.value;
  }

  set text(text) {
    this.#field.value = text;
    this.#fit();
  }

  set isCode(isCode) {
    const [field, hint, keys, send] = isCode
      ? ["code", "codePlaceholder", "codeKeys", "run"]
      : ["question", "placeholder", "keys", "send"];
    this.#isCode = isCode;
    this.#mode.ariaPressed = String(isCode);
    this.#keys.textContent = say(keys);
    Object.assign(this.#field, { ariaLabel: say(field), placeholder: say(hint) });
    Object.assign(fill(this.#send, icon(isCode ? "play" : "send")), { ariaLabel: say(send), title: say(send) });
    holdCode(this.#field, isCode);
    this.#fit();
  }

  get isEmpty() {
    return !this.text && !this.chips.size;
  }

  focus() {
    this.#field.focus();
  }

  /** Focuses the box, unless that would raise a keyboard over what the person came to read. */
  offerFocus() {
    if (!touch.matches) this.focus();
  }

  pick() {
    this.#picker.click();
  }

  add(files) {
    if (this.chips.size + files.length > MAX_FILES) return this.#refuse(say("tooMany", MAX_FILES));
    const limit = this.#app.me.quotas.upload;
    const fitting = files.filter(({ file }) => file.size <= limit);
    const large = files.filter(({ file }) => file.size > limit).map(({ name }) => visible(name));
    for (const { name, file } of fitting) this.#chip(name.normalize(), file);
    this.showProblem(null);
    if (large.length) this.#refuse(say("tooLarge", large.join(say("comma")), size(limit)));
    announce(say("added", fitting.length));
    this.offerFocus();
    if (fitting.length) this.#onFiles();
  }

  suggest(questions) {
    const offer = (question) =>
      button("plain", visible(question), () => {
        [this.isCode, this.text] = [false, question];
        this.focus();
      });
    fill(this.#ideas, questions.map(offer));
  }

  /** Shows the files that the server has, and that no question has used yet. */
  addUploaded(files) {
    for (const file of files) if (!this.chips.has(file.name)) this.#chip(file.name, file).markUploaded();
  }

  drop(chip) {
    chip.cancel();
    chip.element.remove();
    if (this.chips.get(chip.name) === chip) this.chips.delete(chip.name);
  }

  setBusy(isBusy) {
    const hadFocus = [this.#send, this.#stop].includes(document.activeElement);
    this.#isBusy = this.#send.hidden = isBusy;
    this.#stop.hidden = !isBusy;
    if (hadFocus) this.offerFocus();
    this.#fit();
  }

  showProblem(element) {
    fill(this.#problem, element);
  }

  showModel(model) {
    this.#model.textContent = model?.name ?? "";
    fill(this.#noModel, model?.name === null && notice("warning", say("noModelTitle"), say("noModel")));
  }

  #chip(name, file) {
    const earlier = this.chips.get(name);
    if (earlier) this.drop(earlier);
    const remove = async () => {
      await chip.settle();
      if (chip.isOnServer) await this.#onTakeBack(name);
      this.drop(chip);
      this.offerFocus();
      this.#onFiles();
    };
    const chip = new Chip(name, file, () => (this.removals = Promise.all([this.removals, attempt(remove)])));
    chip.isOnServer = Boolean(earlier?.isOnServer);
    this.chips.set(name, chip);
    this.#list.append(chip.element);
    return chip;
  }

  #refuse(text) {
    this.showProblem(notice("danger", "", text));
    announce(text);
  }

  #fit() {
    this.#send.ariaDisabled = String(!this.text.trim());
    fit(this.#field);
  }
}
