// Reads server-sent events from a reply. EventSource can neither post nor send a key.

import { Failure } from "./api.js";

// The server sends something every 15 seconds.
const SILENCE = 60_000;

/** Yields the events until the reader has its last. An `error`, or an earlier end, is thrown. */
export async function* eventsOf(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel(), SILENCE);
    const { value } = await reader.read().catch(() => ({}));
    clearTimeout(watchdog);
    if (value === undefined) throw new Failure({ code: "dropped" });
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const event = parse(line.slice(5));
      if (event.type === "error") throw new Failure(event.error);
      yield event;
    }
  }
}

/** Parses an event. An approval keeps its numbers as they were written: a double would round a long id. */
function parse(text) {
  const event = JSON.parse(text);
  if (event.type !== "approval" || !JSON.rawJSON) return event;
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" ? JSON.rawJSON(source) : value,
  );
}
