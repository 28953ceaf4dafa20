// Identifies the user by a link's key, a remembered key, the proxy's sign-on, or a form.

import { json, useKey } from "./api.js";
import { confirmed } from "./dialogs.js";
import { announce, button, fill, h, notice } from "./dom.js";
import { failureNotice } from "./failures.js";
import { icon } from "./icons.js";
import { recall, remember } from "./saved.js";
import { say } from "./words.js";

/** Returns the key in the address, and removes it from there and from this entry of the history. */
export function takeLinkKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("token");
  if (key !== null) history.replaceState(null, "", location.pathname);
  return key;
}

/** Resolves to the person, with their `key` if they have one. Any form is shown in `root`. */
export async function signIn(root, linkKey) {
  let me;
  try {
    me = await recognise(linkKey);
  } catch (error) {
    await new Promise((retry) =>
      fill(root, gate(failureNotice(error), button("primary", say("retry"), retry))),
    );
    return signIn(root, linkKey);
  }
  me ??= await askForKey(root, Boolean(linkKey || recall("key")));
  remember("key", me.key);
  useKey(me.key);
  return me;
}

export function signOut() {
  remember("key", null);
  useKey(null);
  location.replace(location.pathname);
}

async function recognise(linkKey) {
  const linked = linkKey ? await holderOf(linkKey) : null;
  const known = (recall("key") && (await holderOf(recall("key")))) || (await holderOf(null));
  if (!linked || !known || linked.name === known.name) return linked ?? known;
  // Otherwise a stranger's link would have this person upload into the stranger's account.
  const agrees = await confirmed(
    say("switchTitle", linked.name),
    say("switchHint", known.name),
    say("switch"),
  );
  return agrees ? linked : known;
}

async function holderOf(key) {
  if (key && !/^[!-~]+$/.test(key)) return null; // No header can hold it.
  try {
    return { ...(await json("/v1/me", { key })), key };
  } catch (error) {
    if (error.status === 401) return null;
    throw error;
  }
}

function askForKey(root, wasRefused) {
  remember("key", null);
  const field = h("input", {
    id: "key",
    type: "password",
    autocomplete: "off",
    required: true,
    "aria-describedby": "refusal",
  });
  const problem = h("div", { id: "refusal" });
  const refuse = () => {
    fill(problem, notice("danger", "", say("keyRefused")));
    announce(say("keyRefused"));
    field.select();
  };
  const submit = h("button.primary", {}, say("signIn"));
  const form = h("form", {}, h("label", { for: "key" }, say("key")), field, problem, submit);
  const hint = h("p.soft", {}, say("signInHint"), " ", h("code", {}, "fumehood keys add NAME"));
  fill(root, gate(h("h1", {}, say("signInTitle")), hint, form));
  field.focus();
  if (wasRefused) refuse();
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      try {
        const me = await holderOf(field.value.split("#token=").at(-1).trim());
        if (me) resolve(me);
        else refuse();
      } catch (error) {
        fill(problem, failureNotice(error));
      }
    });
  });
}

const gate = (...content) => h("main.gate", {}, h("div.card", {}, h("span.logo", {}, icon("logo")), content));
