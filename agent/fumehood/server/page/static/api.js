// Sends every request to the server. Only this module sends the key, as a header.

import { language } from "./words.js";

/** Fires `unauthorized` and `unreachable`. */
export const connection = new EventTarget();
let currentKey = null;

export function useKey(key) {
  currentKey = key;
}

/** A failed request. `code` is the server's error code, or `offline` or `dropped`. */
export class Failure extends Error {
  constructor({ code, message = "", translation }, status = 0, retryAfter = null) {
    super(translation ?? message);
    Object.assign(this, { code, status, retryAfter });
  }
}

export const conversationPath = (id) => `/v1/conversations/${encodeURIComponent(id)}`;
export const viewPath = (id) => `/page/conversations/${encodeURIComponent(id)}`;
export const projectPath = (id) => `/v1/projects/${encodeURIComponent(id)}`;
export const filePath = (id, name) => `${conversationPath(id)}/files/${namePath(name)}`;

/** Encodes a file's name, which may have folders, as the end of a path. */
export function namePath(name) {
  const parts = name.split("/");
  // The browser would resolve these, and send the key to another route.
  if (parts.some((part) => /^\.{0,2}$/.test(part))) throw new Failure({ code: "invalid", message: name });
  return parts.map(encodeURIComponent).join("/");
}

/** Sends a request. A given `key` replaces the current one, and its refusal signs nobody out. */
export async function request(path, { method = "GET", body, signal, key } = {}) {
  const headers = headersFor(key === undefined ? currentKey : key);
  const isJson = body && !(body instanceof Blob);
  if (body) headers["Content-Type"] = isJson ? "application/json" : "application/octet-stream";
  const options = {
    method,
    headers,
    signal,
    body: isJson ? JSON.stringify(body) : body,
    cache: "no-store",
    redirect: "manual",
  };
  const response = await reached(fetch(path, options));
  if (response.ok) return response;
  // A proxy whose sign-on has expired redirects to its own page.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  throw refusal(
    status,
    await reached(response.text()),
    response.headers.get("Retry-After"),
    key === undefined,
  );
}

export const json = async (path, options) => reached((await request(path, options)).json());
export const bytes = async (path) => reached((await request(path)).blob());

/** Uploads a file through XMLHttpRequest, since `fetch` reports no progress. Resolves to the reply's text. */
export function upload(path, file, onProgress, signal, { method = "PUT", headers: more } = {}) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const sending = new XMLHttpRequest();
    sending.open(method, path);
    const headers = { ...headersFor(currentKey), "Content-Type": "application/octet-stream", ...more };
    for (const [name, value] of Object.entries(headers)) sending.setRequestHeader(name, value);
    sending.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 1);
    sending.onload = () => {
      if (sending.status < 300) resolve(sending.responseText);
      else
        reject(refusal(sending.status, sending.responseText, sending.getResponseHeader("Retry-After"), true));
    };
    sending.onerror = () => reject(unreachable());
    sending.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => sending.abort());
    sending.send(file);
  });
}

const headersFor = (key) => ({
  "Fumehood-Language": language.slice(0, 2),
  ...(key && { Authorization: `Bearer ${key}` }),
});

async function reached(reply) {
  try {
    return await reply;
  } catch (error) {
    throw error.name === "AbortError" ? error : unreachable();
  }
}

function unreachable() {
  connection.dispatchEvent(new Event("unreachable"));
  return new Failure({ code: "offline" });
}

function refusal(status, text, retryAfter, isCurrentKey) {
  if (status === 401 && isCurrentKey) connection.dispatchEvent(new Event("unauthorized"));
  try {
    return new Failure(JSON.parse(text).error, status, Number(retryAfter) || null);
  } catch {
    // The reply is not JSON, such as a proxy's own error page.
    return status >= 502 ? unreachable() : new Failure({ code: "http", message: `HTTP ${status}` }, status);
  }
}
