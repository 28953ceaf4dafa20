"""The driver of a JavaScript cell. It keeps data, top-level functions and classes, and required modules."""

from pathlib import Path

PROGRAM, PACKAGE = "node", "nodejs"

# The inspector evaluates as a console does, with top-level await. Only it can list `let` and `const`.
DRIVER = r"""
const fs = require("fs"), util = require("util"), v8 = require("v8"), vm = require("vm");
const inspector = new (require("inspector").Session)();
const path = (name) => `${__dirname}/${name}`;
const load = require("module").createRequire(`${process.cwd()}/`), modules = new Map();
const hook = Symbol.for("fumehood");
globalThis.require = Object.assign((name) => {
  const loaded = load(name);
  modules.set(loaded, load.resolve(name));
  return loaded;
}, load);
const builtIn = new Set(Object.getOwnPropertyNames(globalThis)), lost = [];
inspector.connect();
// Or an exit would lose what a full pipe has yet to take.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

const saved = fs.readFileSync(path("state"));
let pending = saved.length ? v8.deserialize(saved) : [];
// Twice, since a class may come ahead of the one that it extends.
for (let round = 0; round < 2; round++) {
  pending = pending.filter(([name, kind, value, member]) => {
    try {
      if (kind === "source") value = vm.runInThisContext(`(${value})`);
      if (kind === "source") Object.defineProperty(value, "name", { value: name });
      if (kind === "module") value = member ? globalThis.require(value)[member] : globalThis.require(value);
      Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
      builtIn.delete(name);
    } catch {
      return true;
    }
  });
}
lost.push(...pending.map(([name]) => name));

function describe(name) {
  const value = vm.runInThisContext(name);
  for (const [loaded, id] of modules) {
    if (loaded === value) return [name, "module", id];
    if (typeof value === "function" && loaded?.[name] === value) return [name, "module", id, name];
  }
  // A function of another name was made elsewhere, and its source would lack its closure.
  if (typeof value === "function" && value.name === name) return [name, "source", String(value)];
  if (util.isDeepStrictEqual(v8.deserialize(v8.serialize(value)), value)) return [name, "data", value];
  throw new TypeError();
}

process.on("SIGINT", () => process.exit(130));
process.on("exit", () => {
  const names = new Set(Object.getOwnPropertyNames(globalThis).filter((name) => !builtIn.has(name)));
  inspector.post("Runtime.globalLexicalScopeNames", (_, found) => found.names.forEach(names.add, names));
  const state = [...names].flatMap((name) => {
    try {
      return [describe(name)];
    } catch (error) {
      if (!(error instanceof ReferenceError)) lost.push(name);
      return [];
    }
  });
  fs.writeFileSync(path("state"), v8.serialize(state));
  fs.writeFileSync(path("folder"), process.cwd());
  if (lost.length) fs.writeFileSync(path("note"), `The next cell will not have these: ${lost.join(", ")}.`);
});

function fail(error) {
  const isError = util.types.isNativeError(error);
  const [name, message] = isError ? [error.name, error.message] : ["Error", util.inspect(error)];
  const frames = String(error?.stack).split("\n").filter((line) => /^ +at .*<cell>/.test(line));
  const traceback = [`${name}: ${message}`, ...frames, ""].join("\n");
  fs.writeFileSync(path("error"), [name, message, traceback].join("\0"));
  if (/import (statement|callback)/.test(message)) fs.writeFileSync(path("note"), "Use require().");
  process.exit(1);
}
process.on("uncaughtException", fail);

globalThis[hook] = async (hasFailed, value) => {
  if (hasFailed) fail(value);
  value = await value;
  if (value !== undefined) fs.writeFileSync(path("text"), util.inspect(value));
};
const expression = `${fs.readFileSync(path("cell"), "utf8")}\n//# sourceURL=<cell>`;
inspector.post("Runtime.evaluate", { expression, replMode: true }, (problem, reply) => {
  if (problem) fail(problem);
  const { objectId, value, unserializableValue } = reply.exceptionDetails?.exception ?? reply.result;
  inspector.post("Runtime.evaluate", { expression: "globalThis" }, (_, { result }) => {
    inspector.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (...all) { this[Symbol.for('fumehood')](...all) }",
      arguments: [{ value: Boolean(reply.exceptionDetails) }, { objectId, value, unserializableValue }],
    });
  });
});
"""


def arguments(files: Path) -> list[str]:
    """Return the program's arguments."""
    return [str(files / "driver")]
