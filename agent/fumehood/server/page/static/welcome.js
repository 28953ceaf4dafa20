// What a conversation shows before its first question.

import { button, h } from "./dom.js";
import { icon } from "./icons.js";
import { say } from "./words.js";

export function welcome(composer) {
  const zone = [icon("upload"), h("b", {}, say("dropZone")), h("small", {}, say("fileKinds"))];
  const ideas = [say("idea1"), say("idea2"), say("idea3")].map((idea) =>
    button("plain", idea, () => {
      composer.text = idea;
      composer.focus();
    }),
  );
  return h(
    "div.welcome",
    {},
    h("h2", {}, say("welcome")),
    h("p.soft", {}, say("welcomeHint")),
    h("button.zone", { type: "button", onclick: () => composer.pick() }, zone),
    h("div.ideas", {}, ideas),
  );
}
