// Light or dark: the system's choice, unless the person has made the other one.

import { recall, remember, watch } from "./saved.js";

const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = recall("theme") ?? systemTheme();
}

export function toggleTheme() {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  remember("theme", other === systemTheme() ? null : other);
  apply();
}

system.addEventListener("change", apply);
watch("theme", apply);
apply();
