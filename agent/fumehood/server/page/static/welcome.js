// What a conversation shows before its first question.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { say } from "./words.js";

export function welcome(composer) {
  const zone = [icon("upload"), h("b", {}, say("dropZone")), h("small", {}, say("fileKinds"))];
  return h(
    "div.welcome",
    {},
    h("h2", {}, say("welcome")),
    h("p.soft", {}, say("welcomeHint")),
    h("button.zone", { type: "button", onclick: () => composer.pick() }, zone),
  );
}
