// The schedules of a saved analysis, in plain words. The server keeps each as a cron line.

import { json, request } from "./api.js";
import { menu, parameterFields, valueTexts } from "./definition.js";
import { attempt, confirmed } from "./dialogs.js";
import { announce, button, fill, h, iconButton, notice } from "./dom.js";
import { formDialog, labelled, loaded, may, personName, row, section } from "./parts.js";
import { analysisPath } from "./runs.js";
import { visible } from "./text.js";
import { addWords, language, say } from "./words.js";

addWords({
  schedules: ["Schedules", "定时运行"],
  schedulesNone: ["It runs only when someone starts it.", "目前只能手动运行。"],
  scheduleAdd: ["Add a schedule", "添加定时运行"],
  scheduleConfirm: ["Add", "添加"],
  scheduleAdded: ["The schedule was added.", "已添加定时运行。"],
  scheduleWhen: ["When", "运行时机"],
  scheduleKind_month: ["Every month", "每月"],
  scheduleKind_week: ["Every week", "每周"],
  scheduleKind_day: ["Every day", "每天"],
  scheduleKind_file: ["When one of its files gets a new version", "输入文件有新版本时"],
  scheduleKind_cron: ["By a cron line", "按 cron 表达式"],
  scheduleDay: ["Day", "日期"],
  scheduleWeekday: ["Day of the week", "星期"],
  scheduleDayNumber: ["day {}", "{} 日"],
  scheduleLastDay: ["the last day", "最后一天"],
  scheduleTime: ["Time", "时间"],
  scheduleCron: ["Cron line", "cron 表达式"],
  scheduleCronHint: ["Minute, hour, day, month and day of the week.", "依次为分、时、日、月、星期。"],
  scheduleZone: ["Times are in your time zone, {}.", "时间按你的时区（{}）计算。"],
  scheduleYourRights: [
    "It runs with your rights, as they are at that time.",
    "运行时使用的是你届时拥有的权限。",
  ],
  scheduleDaily: ["Every day at {}", "每天 {}"],
  scheduleWeekly: ["Every {} at {}", "每{} {}"],
  scheduleMonthly: ["Every month on {} at {}", "每月 {} {}"],
  scheduleByCron: ["By the cron line {}", "按 cron 表达式 {}"],
  scheduleRights: ["with the rights of {}", "使用 {} 的权限"],
  scheduleMissed: ["The schedule “{}” did not run.", "定时运行“{}”未能执行。"],
  scheduleParameters: ["Each run is for", "每次运行的参数"],
  scheduleNext: ["next on {}", "下次运行：{}"],
  scheduleDelete: ["Delete this schedule", "删除这个定时运行"],
  scheduleDeleteHint: ["“{}” will be removed. Its runs stay.", "“{}”将被删除，已有的运行记录会保留。"],
  scheduleDeleted: ["The schedule was deleted.", "定时运行已删除。"],
});

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const PLAIN_CRON = /^(\d\d?) (\d\d?) (?:\* \* \*|\* \* ([0-7])|(\d\d?|L) \* \*)$/;
// Every month has these.
const DAYS = [...Array.from({ length: 28 }, (_, at) => at + 1), "L"];

// 2023 began on a Sunday, which is cron's day 0.
const weekdayName = (day) => new Date(2023, 0, 1 + Number(day)).toLocaleDateString(language, { weekday: "long" });
const dayName = (day) => (day === "L" ? say("scheduleLastDay") : say("scheduleDayNumber", day));

function inWords({ cron, timezone }) {
  if (cron === null) return say("scheduleKind_file");
  const [isPlain, minute, hour, weekday, day] = PLAIN_CRON.exec(cron) ?? [];
  const zone = timezone === ZONE ? "" : ` (${visible(timezone)})`;
  if (!isPlain) return say("scheduleByCron", visible(cron)) + zone;
  const time = `${hour.padStart(2, "0")}:${minute.padStart(2, "0")}${zone}`;
  if (weekday) return say("scheduleWeekly", weekdayName(weekday), time);
  return day ? say("scheduleMonthly", dayName(day), time) : say("scheduleDaily", time);
}

/** Lists the schedules. Any that did not run when it was due is told of in `missed`. */
export function schedulesSection(project, analysis, missed) {
  const [path, isEditor] = [`${analysisPath(project, analysis.id)}/schedules`, may(project, "editor")];
  const changed = async (words) => {
    announce(say(words));
    await list.reload();
  };
  const remove = async (schedule) => {
    if (!(await confirmed(say("scheduleDelete"), say("scheduleDeleteHint", inWords(schedule)), say("delete")))) return;
    await request(`${path}/${encodeURIComponent(schedule.id)}`, { method: "DELETE" });
    await changed("scheduleDeleted");
    add.focus();
  };
  const scheduleRow = (schedule) => {
    const { next_due: due, parameters, author } = schedule;
    const next = due && new Date(due).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });
    return row({
      symbol: schedule.problem ? "warning" : schedule.cron === null ? "file" : "clock",
      title: inWords(schedule),
      details: [
        ...valueTexts(parameters, analysis.definition),
        say("scheduleRights", personName(author)),
        next && say("scheduleNext", next),
      ].filter(Boolean),
      tools: isEditor && iconButton("trash", say("scheduleDelete"), () => attempt(() => remove(schedule))),
    });
  };
  const list = loaded(async () => {
    const { schedules } = await json(path);
    const warn = (each) => notice("warning", say("scheduleMissed", inWords(each)), visible(each.problem));
    fill(missed, schedules.filter(({ problem }) => problem).map(warn));
    return schedules.length ? h("ul.rows", {}, schedules.map(scheduleRow)) : h("p.soft", {}, say("schedulesNone"));
  });
  const create = async (body) => {
    await json(path, { method: "POST", body });
    await changed("scheduleAdded");
  };
  const add = button("plain", say("scheduleAdd"), () => openForm(analysis.definition, create), "plus");
  return section(say("schedules"), isEditor && add, list);
}

function openForm(definition, create) {
  const day = menu(DAYS.map((each) => [each, dayName(each)]));
  const weekday = menu([1, 2, 3, 4, 5, 6, 0].map((each) => [each, weekdayName(each)]));
  const time = h("input.field", { type: "time", value: "07:00", required: true });
  const line = h("input.field", { placeholder: "0 7 * * 1-5", required: true, spellcheck: "false" });
  const at = labelled(say("scheduleTime"), time);
  const clock = () => time.value.split(":").map(Number).reverse().join(" ");
  /** For each kind of schedule, its fields and its cron line. */
  const kinds = {
    month: [[labelled(say("scheduleDay"), day), at], () => `${clock()} ${day.value} * *`],
    week: [[labelled(say("scheduleWeekday"), weekday), at], () => `${clock()} * * ${weekday.value}`],
    day: [[at], () => `${clock()} * * *`],
    ...(definition.inputs.length > 0 && { file: [[], () => null] }),
    cron: [[labelled(say("scheduleCron"), line, say("scheduleCronHint"))], () => line.value.trim()],
  };
  const timing = h("div.fields");
  const onchange = () => fill(timing, kinds[kind.value][0]);
  const kind = menu(Object.keys(kinds).map((each) => [each, say(`scheduleKind_${each}`)]), null, { onchange });
  const parameters = parameterFields(definition, { isForSchedule: true });
  onchange();
  formDialog(
    "medium",
    say("scheduleAdd"),
    say("scheduleConfirm"),
    () => create({ cron: kinds[kind.value][1](), timezone: ZONE, parameters: parameters.read() }),
    labelled(say("scheduleWhen"), kind),
    timing,
    parameters.element && [h("h3", {}, say("scheduleParameters")), parameters.element],
    notice("info", null, `${say("scheduleZone", ZONE)} ${say("scheduleYourRights")}`),
  );
  kind.focus();
}
