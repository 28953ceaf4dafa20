// What an analysis consists of: shown for reading, as fields for a run, and as fields for editing it.

import { copyButton } from "./copying.js";
import { button, h, iconButton } from "./dom.js";
import { breakLine, holdCode, isEnter } from "./editing.js";
import { labelled } from "./parts.js";
import { highlighted } from "./step.js";
import { visible } from "./text.js";
import { addWords, say } from "./words.js";

addWords({
  analysisScript: ["Script", "脚本"],
  analysisTemplate: ["Text of the report", "报告文本"],
  analysisTemplateHint: [
    "Markdown. A name in braces, such as {revenue:,.2f}, is filled in from each run.",
    "Markdown 格式。花括号中的名称（如 {revenue:,.2f}）会在每次运行时填入。",
  ],
  analysisChecks: ["Checks on the inputs", "对输入的检查"],
  analysisNeeds: ["must have the columns {}", "必须包含这些列：{}"],
  analysisNeedsFile: ["must be there", "必须存在"],
  analysisChecksHint: [
    "A run also stops if its result is empty, an assert in the script fails, or a column seems to have changed its meaning.",
    "如果结果为空、脚本中的 assert 不成立，或某一列的含义似乎变了，运行也会停止。",
  ],
  labelledValue: ["{}: {}", "{}：{}"],
  parameters: ["Parameters", "参数"],
  parametersNone: ["It has none, so only new data changes its result.", "没有参数，只有新数据才会改变结果。"],
  parameterName: ["Variable", "变量名"],
  parameterLabel: ["Label", "显示名称"],
  parameterType: ["Type", "类型"],
  parameterDefault: ["Default", "默认值"],
  parameterChoices: ["Choices, one a line", "可选值（每行一个）"],
  parameterOneOf: ["one of {}", "可选：{}"],
  parameterAdd: ["Add a parameter", "添加参数"],
  parameterRemove: ["Remove this parameter", "移除这个参数"],
  parameterType_text: ["text", "文本"],
  parameterType_number: ["number", "数字"],
  parameterType_integer: ["whole number", "整数"],
  parameterType_month: ["month", "月份"],
  parameterType_date: ["date", "日期"],
  parameterType_boolean: ["yes or no", "是或否"],
  parameterIs_true: ["yes", "是"],
  parameterIs_false: ["no", "否"],
  "parameterIs_last-month": ["last month", "上个月"],
  "parameterIs_this-month": ["this month", "本月"],
  parameterIs_yesterday: ["yesterday", "昨天"],
  parameterIs_today: ["today", "今天"],
  parameterFixed: ["always the same…", "固定不变…"],
  parameterFixedValue: ["{}: fixed value", "{}：固定值"],
});

const INPUTS = {
  text: {},
  number: { type: "number", step: "any", required: true },
  integer: { type: "number", step: 1, required: true },
  // A browser that has no picker for months shows the placeholder.
  month: { type: "month", placeholder: "2025-12", required: true },
  date: { type: "date", required: true },
  boolean: {},
};
/** The values that move with the calendar, each with how many months or days it lies back. */
const MOVING = { month: { "last-month": 1, "this-month": 0 }, date: { yesterday: 1, today: 0 } };

const isMoving = (type, value) => Object.hasOwn(MOVING[type] ?? {}, value);
const linesOf = (text) => text.split("\n").filter(Boolean);

/** Returns a parameter's label, or else its name as words. The names `month` and `date` are translated. */
export function labelOf({ name, label }) {
  const words = Object.hasOwn(MOVING, name) ? say(`parameterType_${name}`) : name.replaceAll("_", " ");
  return visible(label || words[0].toUpperCase() + words.slice(1));
}

export function valueText(value, type) {
  const isWord = typeof value === "boolean" || isMoving(type, value);
  return isWord ? say(`parameterIs_${value}`) : visible(String(value ?? "–"));
}

/** Words each of the `values` with its label, such as "Month: 2025-12". */
export function valueTexts(values, { parameters }) {
  return Object.entries(values).map(([name, value]) => {
    const parameter = parameters.find((each) => each.name === name) ?? { name };
    return say("labelledValue", labelOf(parameter), valueText(value, parameter.type));
  });
}

/** Builds a `select` from pairs of a value and its words. */
export function menu(options, chosen, attributes = {}) {
  const option = ([value, words]) => h("option", { value, selected: String(value) === String(chosen) }, words);
  return h("select.field", attributes, options.map(option));
}

function onTheCalendar(type, value) {
  if (!isMoving(type, value)) return value;
  const [now, back] = [new Date(), MOVING[type][value]];
  const [month, day] = type === "month" ? [now.getMonth() - back, 1] : [now.getMonth(), now.getDate() - back];
  return new Date(Date.UTC(now.getFullYear(), month, day)).toISOString().slice(0, type === "month" ? 7 : 10);
}

function control({ type, choices }, value) {
  const options = type === "boolean" ? [true, false] : choices;
  if (options.length) return menu(options.map((each) => [String(each), valueText(each)]), value);
  return h("input.field", { ...INPUTS[type], value: String(onTheCalendar(type, value)) });
}

/** A month or date for a schedule, which by default moves with the calendar. */
function movingField(parameter) {
  const { type, default: value } = parameter;
  const fixed = control(parameter, value);
  const options = Object.keys(MOVING[type]).map((each) => [each, valueText(each, type)]);
  const onchange = () => (fixed.hidden = fixed.disabled = moving.value !== "");
  const moving = menu([...options, ["", say("parameterFixed")]], null, { onchange });
  fixed.ariaLabel = say("parameterFixedValue", labelOf(parameter));
  onchange();
  return [h("div.stack", {}, labelled(labelOf(parameter), moving), fixed), () => moving.value || fixed.value];
}

/** Builds a field for each parameter. `read()` returns what they hold, which the server checks. */
export function parameterFields({ parameters }, { values = {}, isForSchedule = false } = {}) {
  const fields = parameters.map((parameter) => {
    if (isForSchedule && parameter.type in MOVING && !parameter.choices.length) return movingField(parameter);
    const value = Object.hasOwn(values, parameter.name) ? values[parameter.name] : parameter.default;
    const field = control(parameter, value);
    const read = () => (parameter.type === "boolean" ? field.value === "true" : field.value);
    return [labelled(labelOf(parameter), field), read];
  });
  return {
    element: fields.length > 0 && h("div.fields", {}, fields.map(([element]) => element)),
    read: () => Object.fromEntries(fields.map(([, read], at) => [parameters[at].name, read()])),
  };
}

/** Shows a definition for reading. `code` is its script, highlighted. */
export function definitionView({ script, parameters, inputs, report }, code) {
  const part = (title, ...content) => h("section", {}, h("h3", {}, say(title)), content);
  const listed = (values) => values.map((each) => valueText(each)).join(say("comma"));
  const source = (label, content, tools) =>
    h(
      "div.source",
      {},
      h("pre.code", { tabindex: 0, role: "group", "aria-label": say(label) }, content),
      h("div.tools", {}, tools),
    );
  const parameterLine = ({ name, type, default: value, choices }) => {
    const facts = [
      say("labelledValue", say("parameterType"), say(`parameterType_${type}`)),
      say("labelledValue", say("parameterDefault"), valueText(value, type)),
      choices.length > 0 && say("parameterOneOf", listed(choices)),
    ];
    return h("li", {}, h("code", {}, visible(name)), " ", facts.filter(Boolean).join(" · "));
  };
  const inputLine = ({ name, columns }) => {
    const need = columns.length ? say("analysisNeeds", listed(columns)) : say("analysisNeedsFile");
    return h("li", {}, h("code", {}, visible(name)), " ", need);
  };
  return h(
    "div.definition",
    {},
    part("analysisScript", source("analysisScript", highlighted(code), copyButton(say("copyCode"), () => script))),
    part("parameters", parameters.length ? h("ul", {}, parameters.map(parameterLine)) : say("parametersNone")),
    part("analysisChecks", h("ul", {}, inputs.map(inputLine)), h("p.soft", {}, say("analysisChecksHint"))),
    part("analysisTemplate", source("analysisTemplate", visible(report))),
  );
}

/** Builds the fields that change `definition` in place. */
export function definitionEditor(definition) {
  const bound = (holder, name, field, read = (text) => text) => {
    field.addEventListener("input", () => (holder[name] = read(field.value.toWellFormed())));
    return field;
  };
  const box = (name) => bound(definition, name, h("textarea.field", { rows: 8, required: true }, definition[name]));
  const script = box("script");
  holdCode(script, true);
  script.addEventListener("keydown", (event) => {
    if (!isEnter(event)) return;
    event.preventDefault();
    breakLine(script);
  });
  const parameterRow = (parameter) => {
    const line = (name, required) =>
      bound(parameter, name, h("input.field", { value: String(parameter[name]), required, autocapitalize: "off" }));
    const types = menu(Object.keys(INPUTS).map((type) => [type, say(`parameterType_${type}`)]), parameter.type);
    const choices = h("textarea.field", { rows: 1 }, parameter.choices.join("\n"));
    const remove = () => {
      definition.parameters.splice(definition.parameters.indexOf(parameter), 1);
      row.remove();
      add.focus();
    };
    const fields = [
      labelled(say("parameterName"), line("name", true)),
      labelled(say("parameterLabel"), line("label")),
      labelled(say("parameterType"), bound(parameter, "type", types)),
      labelled(say("parameterDefault"), line("default")),
      labelled(say("parameterChoices"), bound(parameter, "choices", choices, linesOf)),
    ];
    const row = h("li", {}, h("div.fields", {}, fields), iconButton("trash", say("parameterRemove"), remove));
    return row;
  };
  const rows = h("ul.parameters", { "aria-label": say("parameters") }, definition.parameters.map(parameterRow));
  const addRow = () => {
    definition.parameters.push({ name: "", label: "", type: "text", default: "", choices: [] });
    rows.appendChild(parameterRow(definition.parameters.at(-1))).querySelector("input").focus();
  };
  const add = button("quiet", say("parameterAdd"), addRow, "plus");
  return [
    labelled(say("analysisScript"), script),
    rows,
    add,
    labelled(say("analysisTemplate"), box("report"), say("analysisTemplateHint")),
  ];
}
