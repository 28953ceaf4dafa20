// Sends the composer's files to the server as soon as they are attached, and suggests questions about them.

import { conversationPath, filePath, json, request } from "./api.js";
import { failureNotice } from "./failures.js";
import { language } from "./words.js";

export class Uploads {
  #chat;
  #signal;
  /** Counts the changes, so that suggestions for an earlier set of files are not shown. */
  #changes = 0;

  constructor(chat, signal) {
    this.#chat = chat;
    this.#signal = signal;
  }

  /** Uploads the files that the server lacks, but for those named in `except`. */
  async sendAll(signal, except = []) {
    const id = await this.#chat.create();
    await this.#chat.composer.removals;
    for (const chip of this.#chat.composer.chips.values())
      if (!chip.isUploaded && !except.includes(chip.name)) await chip.upload(id, signal);
  }

  /** Returns the uploaded files, which a turn has now taken. */
  take() {
    const { composer } = this.#chat;
    const taken = [...composer.chips.values()].filter((chip) => chip.isUploaded);
    for (const chip of taken) composer.drop(chip);
    this.#changes += 1;
    composer.suggest([]);
    return taken;
  }

  async takeBack(name) {
    await request(filePath(this.#chat.id, name), { method: "DELETE" }).catch((error) => {
      if (error.status !== 404) throw error;
    });
  }

  /** Handles a change of the attached files. */
  async changed() {
    const [chat, signal, change] = [this.#chat, this.#signal, ++this.#changes];
    const { composer } = chat;
    composer.suggest([]);
    if (chat.isBusy || !composer.chips.size) return;
    try {
      const path = conversationPath(await chat.create());
      // A file that replaces one in use cannot be taken back, so it waits for the question.
      const { inputs } = chat.hasTurns ? await json(`${path}/files`) : { inputs: [] };
      await this.sendAll(signal, inputs.map(({ name }) => name));
      chat.app.sidebar.refresh();
      if (change !== this.#changes || composer.text || chat.isBusy) return;
      const address = `${path}/suggestions?language=${language.slice(0, 2)}`;
      const { questions } = await json(address, { signal }).catch(() => ({ questions: [] }));
      if (change === this.#changes) composer.suggest(questions);
    } catch (error) {
      if (error.name !== "AbortError" && error.code !== "unauthorized") composer.showProblem(failureNotice(error));
    }
  }
}
