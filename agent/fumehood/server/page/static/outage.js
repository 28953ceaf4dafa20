// Shows a notice while the server cannot be reached.

import { connection } from "./api.js";
import { announce, h } from "./dom.js";
import { icon } from "./icons.js";
import { say } from "./words.js";

const PAUSE = 2000;

export function outageBanner(onReturn) {
  const banner = h(
    "p.banner",
    { hidden: true },
    icon("busy"),
    `${say("offlineTitle")} ${say("reconnecting")}`,
  );
  connection.addEventListener("unreachable", async () => {
    if (!banner.hidden) return;
    banner.hidden = false;
    do await new Promise((resume) => setTimeout(resume, PAUSE));
    while (!(await answers()));
    banner.hidden = true;
    announce(say("reconnected"));
    onReturn();
  });
  return banner;
}

async function answers() {
  try {
    const response = await fetch("/v1/health", { cache: "no-store", redirect: "manual" });
    // A 503 in JSON is the server's own, and one in anything else its proxy's.
    return response.status < 500 || response.headers.get("Content-Type")?.includes("json");
  } catch {
    return false;
  }
}
