// Leads from a number in an answer to the place where it was printed.

import { json, viewPath } from "./api.js";
import { attempt } from "./dialogs.js";
import { announce, button, h } from "./dom.js";
import { say } from "./words.js";

let clear = () => {};

export function numberIn(chat, turn, shape) {
  if (shape.origin === "unsupported")
    return h("mark.unverified", {}, shape.text, h("small", {}, ` ${say("unverified")}`));
  const onclick = () => attempt(() => show(chat, turn, shape, number));
  const number = h(
    "button.number",
    { type: "button", title: say(`from_${shape.origin}`, shape.step), onclick },
    shape.text,
  );
  return number;
}

async function show(chat, turn, shape, number) {
  const place = await json(`${viewPath(chat.id)}/evidence?turn=${turn}&start=${shape.start}`);
  const step = shape.step && (await chat.step(shape.step));
  clear();
  step?.open();
  const mark = h("mark.found", { tabindex: -1 });
  const isInPlace = place && step && markIn(step.outputs, place, mark);
  const goBack = () => {
    clear();
    chat.scroller.reveal(number);
    number.focus({ preventScroll: true });
  };
  const note = h(
    "div.evidence",
    { tabindex: -1 },
    h("p", {}, h("b", {}, shape.text), " · ", [number.title, ...(place?.labels ?? [say("notLocated")])].join(" · ")),
    button("quiet", say("backToAnswer"), goBack, "back"),
    // The number came from a question, a profile, or the part of a long output that is not shown.
    place &&
      !isInPlace &&
      h(
        "pre",
        {},
        place.before.trimStart(),
        Object.assign(mark, { textContent: place.number }),
        place.after.trimEnd(),
      ),
  );
  if (isInPlace) mark.closest(".outputs > *").after(note);
  else if (step) step.add(note);
  else number.closest(".prose > *").after(note);
  for (const each of [mark, note])
    each.addEventListener("keydown", ({ key }) => key === "Escape" && goBack());
  number.classList.add("current");
  clear = () => {
    const parent = mark.parentNode;
    mark.replaceWith(...mark.childNodes);
    parent?.normalize();
    note.remove();
    number.classList.remove("current");
  };
  const target = place ? mark : note;
  chat.scroller.reveal(target);
  target.focus({ preventScroll: true });
  announce(`${number.title}: ${place ? place.before + place.number + place.after : say("notLocated")}`);
}

function markIn(outputs, { item, row, column, before, number, after }, mark) {
  const output = outputs.querySelector(`[data-item="${item}"]`) ?? outputs;
  const cell = output.querySelector(`[data-row="${row}"][data-column="${column}"]`);
  if (cell) {
    mark.append(...cell.childNodes);
    cell.append(mark);
    return true;
  }
  const holders = output.matches("pre") ? [output] : output.querySelectorAll("pre, td, th, .note");
  for (const holder of holders) {
    const at = `\n${holder.textContent}\n`.indexOf(before + number + after);
    if (at < 0) continue;
    const range = new Range();
    range.setStart(holder.firstChild, at + before.length - 1);
    range.setEnd(holder.firstChild, at + before.length - 1 + number.length);
    range.surroundContents(mark);
    return true;
  }
  return false;
}
