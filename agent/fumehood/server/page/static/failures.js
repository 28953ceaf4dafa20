// Puts a failure into words. The server's own message names the fix.

import { Failure } from "./api.js";
import { announce, notice } from "./dom.js";
import { visible } from "./text.js";
import { knows, language, say } from "./words.js";

export function failureNotice(error, ...actions) {
  if (!(error instanceof Failure)) reportError(error);
  const [title, text] = wordsFor(error);
  announce(`${title} ${text}`);
  return notice("danger", title, text, actions);
}

/** Returns the words alone, for a place too small for a notice. */
export const failureText = (error) => failureNotice(error).textContent;

function wordsFor({ code, status, message, retryAfter }) {
  if (code === "offline" || code === "dropped") return [say(`${code}Title`), say(code)];
  // These come from a project, and the titles of their statuses speak of the policy or of a conversation.
  const isTitled = knows(`http_${status}`) && code !== "conflict" && code !== "forbidden";
  const title = code === "model" ? "modelFailed" : isTitled ? `http_${status}` : "failed";
  return [say(title), visible(message) + (retryAfter ? ` ${say("retryAfter", within(retryAfter))}` : "")];
}

function within(seconds) {
  const [length, unit] = seconds > 5400 ? [3600, "hour"] : seconds > 90 ? [60, "minute"] : [1, "second"];
  return new Intl.RelativeTimeFormat(language).format(Math.ceil(seconds / length), unit);
}
