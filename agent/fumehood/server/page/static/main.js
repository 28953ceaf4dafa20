// Starts the page, and starts it again when the key changes.

import { connection } from "./api.js";
import { App } from "./app.js";
import { watch } from "./saved.js";
import { signIn, takeLinkKey } from "./session.js";
import { language } from "./words.js";

const root = document.getElementById("root");
let app = null;
let isSigningIn = false;
let attempts = 0;

async function enter(linkKey) {
  const attempt = ++attempts;
  isSigningIn = true;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const me = await signIn(root, linkKey);
  if (attempt !== attempts) return;
  isSigningIn = false;
  // The same person with a new key finds their typed text again. Another finds nothing of theirs.
  if (app && app.me.name !== me.name) return location.replace(location.pathname);
  app ??= new App();
  app.start(root, me);
}

document.documentElement.lang = language;
connection.addEventListener("unauthorized", () => isSigningIn || enter(null));
watch("key", () => isSigningIn || enter(null));
// Back, after a sign-out, may bring the whole page out of the browser's memory.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
addEventListener("hashchange", () => {
  const key = takeLinkKey();
  if (key !== null) enter(key);
  else if (!isSigningIn) app.route();
});
enter(takeLinkKey());
