// Stores values in the browser. Where it refuses storage, a value lasts as long as the page.

const fallback = new Map();

export function recall(name) {
  try {
    return localStorage.getItem(`fumehood.${name}`) ?? fallback.get(name) ?? null;
  } catch {
    return fallback.get(name) ?? null;
  }
}

/** Stores a value, or removes it if it is null. */
export function remember(name, value) {
  fallback.delete(name);
  try {
    if (value === null) localStorage.removeItem(`fumehood.${name}`);
    else localStorage.setItem(`fumehood.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}

/** Calls `listener` when another tab changes the value. */
export function watch(name, listener) {
  addEventListener("storage", ({ key }) => (key === null || key === `fumehood.${name}`) && listener());
}
