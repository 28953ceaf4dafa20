// Shows how an answer compares with a second, independent attempt.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { prose } from "./prose.js";
import { highlighted } from "./step.js";
import { framed } from "./tables.js";
import { addWords, say } from "./words.js";

addWords({
  check: ["Check this answer", "复核此回答"],
  checkAgain: ["Check again", "再次复核"],
  checking: ["A second attempt, which has not seen the first", "第二次独立作答（未看过第一次的过程）"],
  check_true: ["A second attempt agrees.", "第二次独立作答的结果一致。"],
  check_false: ["A second attempt disagrees.", "第二次独立作答的结果不一致。"],
  check_null: ["The second attempt could not be compared.", "无法与第二次作答比较。"],
  agreementHint: ["Both can still make the same mistake.", "两次作答仍可能犯同样的错误。"],
  figure: ["Figure", "指标"],
  thisAnswer: ["This answer", "此回答"],
  secondAttempt: ["Second attempt", "第二次作答"],
  agrees_true: ["same", "一致"],
  agrees_false: ["differs", "不一致"],
  seeAttempt: ["See the second attempt", "查看第二次作答"],
});

export function checkBlock({ agrees, figures, differences, answer, code }) {
  const verdict = [icon(agrees ? "verify" : agrees === null ? "info" : "warning"), say(`check_${agrees}`)];
  const cells = code.map((runs) => h("pre.code", { tabindex: 0 }, highlighted(runs)));
  return h(
    "section.check",
    { "data-agrees": String(agrees) },
    h("h3", {}, verdict),
    differences.map((text) => h("p", { dir: "auto" }, text)),
    agrees && h("p.soft", {}, say("agreementHint")),
    figures.length > 0 && framed(figureTable(figures)),
    h("details", {}, h("summary", {}, say("seeAttempt")), cells, prose(answer)),
  );
}

function figureTable(figures) {
  const names = ["figure", "thisAnswer", "secondAttempt"].map((name) => h("th", {}, say(name)));
  const rows = figures.map(({ label, first, second, agrees }) =>
    h(
      "tr",
      { "data-agrees": String(agrees) },
      [label, first, second, say(`agrees_${agrees}`)].map((text) => h("td", {}, text)),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, names, h("td"))), h("tbody", {}, rows));
}
