"""Reads tool calls that a model wrote in its text: in its own markup, as JSON or as Python."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

from ..api.adapter import as_object, as_text
from ..messages import Json, ToolCall, parse_python, read_literal
from .fenced import strip_fence

_DSML = r"[｜|‖]+DSML[｜|‖]+ ?"
_TOKENS = r"\[TOOL_CALLS\]|<\|(?:python_tag\||tool_call|start\|>assistant|channel\|>commentary)|<｜tool▁call"
OPENING = rf"<tool_call>|<function=|<function_calls>|<invoke name=|<{_DSML}|{_TOKENS}"
_START = re.compile(
    rf"<tool_call>\s*(?:[{{<\[]|[\w.-]+\s*[<(])|<function=[\w.-]+>\s*[<{{]|<function_calls>\s*<"
    rf"|<invoke name=\"|<{_DSML}|{_TOKENS}"
)

# A pattern for a call, and one for its parameters: Qwen3-Coder's, DeepSeek's and Claude's, GLM's, Gemma's.
_TAGGED = [
    (
        re.compile(r"<function=([\w.-]+)>(?!\s*\{)(.*?)(</function>|\Z)", re.DOTALL),
        re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL),
    ),
    (
        re.compile(rf'<(?:{_DSML})?invoke name="([^"]+)">(.*?)(</(?:{_DSML})?invoke>|\Z)', re.DOTALL),
        re.compile(rf'<(?:{_DSML})?parameter name="([^"]+)"[^>]*>(.*?)</(?:{_DSML})?parameter>', re.DOTALL),
    ),
    (
        re.compile(r"<tool_call>\s*([\w.-]+)\s*(?=<arg_key>)(.*?)(</tool_call>|\Z)", re.DOTALL),
        re.compile(r"<arg_key>([\w.-]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL),
    ),
    (
        re.compile(r"<\|tool_call>call:([\w.-]+)(.*?)(<tool_call\|>|\Z)", re.DOTALL),
        re.compile(r'(\w+):<\|"\|>(.*?)<\|"\|>', re.DOTALL),
    ),
]
# A name, then JSON arguments: Mistral's, Llama's, gpt-oss's, Kimi's and DeepSeek V3's.
_NAMED = re.compile(
    r"(?:\[TOOL_CALLS\]|<function=|to=|<\|tool_call_begin\|>|<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?)"
    r"\s*([\w.-]+)[^{]{0,60}(?=\{)"
)
_WHOLE = re.compile(
    r"(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>)\s*(.*?)(</tool_call>|<\|eo[mt]_id\|>|\Z)", re.DOTALL
)
_LINE_OF_CALL = re.compile(r"^(?:```\w*\s*)?([\[{]|[\w.]+\()", re.MULTILINE)
_MAX_LINES_TRIED = 20
_RUN_CODE_ALIASES = re.compile(
    r"(?:(?:run|exec|execute)_?)?(?:i?python|code)(?:_?(?:code|interpreter|tool|repl))?"
)


def find_calls(text: str, tools: Collection[str], *, cut_off: bool) -> Iterator[tuple[int, ToolCall]]:
    """Yield each call in a reply's text, with the place where the markup starts."""
    if start := _START.search(text):
        yield from ((start.start(), call) for call in _marked_calls(text[start.start() :], cut_off))
        return
    # With no markup, only what ends the reply and names a tool is a call.
    for line in islice(_LINE_OF_CALL.finditer(text), _MAX_LINES_TRIED):
        calls = _plain_calls(text[line.start(1) :].rstrip().removesuffix("```"))
        if calls and all(_real_tool_name(call.name, tools, is_marked=False) in tools for call in calls):
            yield from ((line.start(), call) for call in calls)
            return


def normalize_call(call: ToolCall, tools: Collection[str]) -> ToolCall:
    """Return the call under its tool's real name, with any code as the argument `code` and without fences."""
    call = replace(call, name=_real_tool_name(call.name, tools, is_marked=True))
    if call.name != "run_code":
        return call
    try:
        given = call.parse()
    except ValueError:
        is_code = call.arguments.strip() and not call.arguments.lstrip().startswith(("{", "[", '"'))
        return replace(call, arguments=json.dumps({"code": strip_fence(call.arguments)})) if is_code else call
    code = given.get("code", next(iter(given.values())) if len(given) == 1 else None)
    if not isinstance(code, str) or strip_fence(code) == given.get("code"):
        return call
    return replace(
        call, arguments=json.dumps((given if "code" in given else {}) | {"code": strip_fence(code)})
    )


def _real_tool_name(name: str, tools: Collection[str], *, is_marked: bool) -> str:
    plain = name.removeprefix("functions.").partition("<|")[0]
    if name in tools or plain in tools:
        return name if name in tools else plain
    # {"name": "Python"} in an answer is data.
    is_alias = _RUN_CODE_ALIASES.fullmatch(plain.lower()) and (is_marked or "_" in plain)
    return "run_code" if is_alias and "run_code" in tools else name


def _marked_calls(text: str, cut_off: bool) -> list[ToolCall]:
    for call, parameter in _TAGGED:
        if found := call.findall(text):
            return [
                ToolCall(name, json.dumps(dict(parameter.findall(body))), cut_off=cut_off and not closed)
                for name, body, closed in found
            ]
    if not text.startswith(("<tool_call>", "<|python_tag|>")) and (named := list(_NAMED.finditer(text))):
        return [_with_arguments(each[1], text[each.end() :], cut_off) for each in named]
    name = "run_code" if text.startswith("<|python_tag|>") else ""
    return [
        call
        for body, closed in _WHOLE.findall(text)
        for call in _plain_calls(body) or [ToolCall(name, body, cut_off=cut_off and not closed)]
    ]


def _with_arguments(name: str, rest: str, cut_off: bool) -> ToolCall:
    try:
        return ToolCall(name, rest[: json.JSONDecoder(strict=False).raw_decode(rest)[1]])
    except (ValueError, RecursionError):
        return ToolCall(name, rest, cut_off=cut_off)


def _plain_calls(text: str) -> list[ToolCall]:
    """Read text that is nothing but calls: objects in JSON or Python, or `name(argument=...)`."""
    try:
        value = read_literal(text)
        calls = [_from_object(as_object(each)) for each in (value if isinstance(value, list) else [value])]
        return calls if all(call.name for call in calls) else []
    except ValueError:
        return _python_calls(text)


def _from_object(call: Json) -> ToolCall:
    call = as_object(call.get("function")) or call
    name = next((as_text(call[key]) for key in ("name", "tool", "function", "action") if key in call), "")
    keys = ("arguments", "parameters", "args", "input", "action_input")
    arguments = next(
        (call[key] for key in keys if key in call), {"code": call["code"]} if "code" in call else None
    )
    if arguments is None and len(call) > 1:
        return ToolCall("", "")
    return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments or {}))


def _python_calls(text: str) -> list[ToolCall]:
    try:
        tree = parse_python(text.strip(), "eval").body
        calls = []
        for node in tree.elts if isinstance(tree, ast.List) else [tree]:
            if not isinstance(node, ast.Call) or (node.args and ast.unparse(node.func) != "run_code"):
                return []
            given = {"code": node.args[0]} if node.args else {}
            given |= {str(each.arg): each.value for each in node.keywords}
            arguments = {name: ast.literal_eval(value) for name, value in given.items()}
            calls.append(ToolCall(ast.unparse(node.func), json.dumps(arguments)))
        return calls
    except (ValueError, TypeError, RecursionError):
        return []
