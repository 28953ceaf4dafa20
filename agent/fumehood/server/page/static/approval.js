// Asks a person to approve a call. What they see is exactly what would be sent.

import { request } from "./api.js";
import { announce, button, deliberate, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { visible } from "./text.js";
import { say } from "./words.js";

// Matches all that has no glyph or looks like a space, except the space and the line end themselves.
const UNSEEN = /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]){1,1000})/u;
const MAX_PIECES = 2000;

export class ApprovalCard {
  #id;
  #foot = h("div.actions");
  #problem = h("div");

  constructor({ id, tool, arguments: given, description }) {
    this.#id = id;
    const rows = Object.entries(given).map(([name, value]) => [
      h("dt", {}, exactly(name)),
      h("dd", {}, shown(value)),
    ]);
    const list = rows.length ? h("dl", {}, rows) : h("p.soft", {}, say("noArguments"));
    this.element = h(
      "section.approval",
      { tabindex: -1, "aria-label": say("approvalTitle") },
      h("h3", {}, icon("shield"), say("approvalTitle"), h("code", {}, exactly(tool))),
      description && h("p.soft", {}, visible(description)),
      list,
      list.querySelector(".codepoint") && notice("warning", "", say("hiddenCharacters")),
      this.#problem,
      this.#foot,
    );
    const answering = (approved) => deliberate(() => this.#answer(approved));
    fill(
      this.#foot,
      button("plain", say("deny"), answering(false)),
      button("primary", say("approve"), answering(true)),
    );
    announce(say("approvalNeeded", visible(tool)));
  }

  end(approved) {
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.classList.add("ended");
    fill(this.#problem);
    fill(this.#foot, h("b", {}, icon(approved ? "check" : "close"), say(approved ? "approved" : "denied")));
  }

  async #answer(approved) {
    try {
      await request(`/v1/approvals/${encodeURIComponent(this.#id)}`, { method: "POST", body: { approved } });
    } catch (error) {
      // After a 404 the event that ends the card is on its way.
      if (error.status !== 404) fill(this.#problem, failureNotice(error));
    }
  }
}

/** Shows a string as it reads, between quotes that the style sheet draws, and anything else as JSON. */
function shown(value) {
  return typeof value === "string"
    ? h("pre.quoted", {}, exactly(value))
    : h("pre", {}, exactly(JSON.stringify(value, null, 2)));
}

/** Shows a text with the code of each character that cannot be seen. */
export function exactly(text) {
  const code = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const pieces = text.split(UNSEEN).map((piece, at) => (at % 2 ? [...piece].map(code).join(" ") : piece));
  const marked = pieces
    .slice(0, MAX_PIECES)
    .map((piece, at) => (at % 2 ? h("span.codepoint", {}, piece) : piece));
  // So many elements would freeze the page, and nothing may be left out.
  return [
    marked,
    pieces
      .slice(MAX_PIECES)
      .map((piece, at) => (at % 2 ? `⟨${piece}⟩` : piece))
      .join(""),
  ];
}
