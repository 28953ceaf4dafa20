// The question box, with its files.

import { listed, MAX_FILES } from "./attaching.js";
import { Chip } from "./chips.js";
import { attempt } from "./dialogs.js";
import { announce, button, deliberate, fill, h, iconButton, notice } from "./dom.js";
import { icon } from "./icons.js";
import { size, visible } from "./text.js";
import { say } from "./words.js";

const touch = matchMedia("(pointer: coarse)");
// Safari ends a composition before it reports the Enter that did so, and only this code tells.
const IME_KEY = 229;

export class Composer {
  /** The attached files, by name. */
  chips = new Map();
  #app;
  #onTakeBack;
  #isBusy = false;
  #field = h("textarea", { rows: 1, "aria-label": say("question"), placeholder: say("placeholder") });
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #list = h("ul.chips", { "aria-label": say("files") });
  #problem = h("div");
  #noModel = h("div");
  #model = h("span.model");
  #send = h("button.send", { "aria-label": say("send"), title: say("send") }, icon("send"));
  #stop;

  constructor(app, { onSend, onStop, onTakeBack }) {
    this.#app = app;
    this.#onTakeBack = onTakeBack;
    this.#stop = button("stop", say("stop"), deliberate(onStop), "stop");
    const onsubmit = (event) => {
      event.preventDefault();
      if (!this.#isBusy && this.text.trim()) onSend(this.text.trim());
      else this.#field.focus();
    };
    const attach = iconButton("clip", say("addFiles"), () => this.pick());
    const row = h(
      "div.row",
      {},
      attach,
      h("small.keys", {}, say("keys")),
      this.#model,
      this.#send,
      this.#stop,
    );
    const form = h("form", { onsubmit }, this.#list, this.#field, row, this.#picker);
    this.element = h("div.composer", {}, this.#noModel, this.#problem, form);
    this.#field.addEventListener("input", () => this.#fit());
    this.#field.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY) return;
      if (touch.matches && !event.ctrlKey && !event.metaKey) return; // A phone has no Shift+Enter.
      event.preventDefault();
      form.requestSubmit();
    });
    this.#picker.addEventListener("change", () => {
      this.add(listed(this.#picker.files));
      this.#picker.value = "";
    });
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
  }

  /** Shows the files that the server has, and that no question has used yet. */
  addUploaded(files) {
    for (const file of files) if (!this.chips.has(file.name)) this.#chip(file.name, file).markUploaded();
  }

  drop(chip) {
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
      if (chip.isOnServer) await this.#onTakeBack(name);
      this.drop(chip);
      this.offerFocus();
    };
    const chip = new Chip(name, file, () => attempt(remove));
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
    this.#field.style.height = "";
    if (this.text) this.#field.style.height = `${this.#field.scrollHeight}px`;
  }
}
