"""Writes and reads tool calls as fenced code blocks, for models that have no tool calling."""

import json
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from fumehood.utils import markdown

from ..messages import AssistantMessage, Message, Request, ToolCall, ToolMessage, UserMessage

# For each tool: the language of its fence, and the argument that the block fills.
_BLOCKS = {"run_code": ("python", "code"), "calculate": ("calculate", "expression")}
_LANGUAGES = r"python3?|py|ipython|tool_code|run_code|calculate"
OPENING = rf"`{{3,}}(?i:{_LANGUAGES})\s"
_OPENING = re.compile(rf"(?P<fence>(?<!`)`{{3,}}+)(?P<language>(?i:{_LANGUAGES}))[ \t\r]*\n")
# Python's comments and strings, in which a fence is only text. `open` is a long string that never ends.
_STRINGS = (
    r"""\#[^\n]*|('{3}|"{3})(?:\\.|[^\\])*?\1|(?P<open>'{3}|"{3}).*|(['"])(?:\\.|[^\\\n])*?(?:\3|\n|\Z)"""
)
_ANY_FENCE = re.compile(
    rf"{_STRINGS}|(?P<fence>^[ \t]*(?:`{{3,}}+ ?\w*|~{{3,}}+(?i:{_LANGUAGES})?)[ \t\r]*(?:\n|\Z)"
    rf"|`{{3,}}+(?:(?i:{_LANGUAGES}) )?)",
    re.DOTALL | re.MULTILINE,
)
_WRAPPED = re.compile(r"(`{3,}+)\w*[ \t\r]*\n(.*?)\n?\1", re.DOTALL)
_MAGIC = re.compile(r"^[ \t]*[%!]", re.MULTILINE)

_HOW_TO_CALL = """\
To run code, write it in a fenced block and end your reply there:

```python
print(6 * 7)
```

The output comes in the next message; never write it yourself. {}A reply with no such block is your final \
answer, so mark code that is only meant to be read as `text`."""
_HOW_TO_CALCULATE = "A block marked `calculate` evaluates one arithmetic expression. "
# The grammar is in llama.cpp's notation. It forbids lines that start with ` or @, which are mostly mistakes.
_GRAMMAR_RULES = r"""
code ::= "\n" (" "* ([^ `@\n] [^\n]*)? "\n")* "```" "\n"{0,2}
terse ::= "\n"{1,2} ((" "* "#" [^\n]* "\n")? " "* [^ #`@\n] [^\n]* "\n"{1,3})+ "```" "\n"{0,2}
load ::= "load_table(\"" [^"\n]+ "\"" [^)\n]* ")"
word ::= [^`] | "`" [^`]
quote ::= "```" ("text" | "json" | "markdown" | "sql")? "\n" word* "```"
"""
_GRAMMAR_ROOTS = {"none": "[^`]+", "auto": '(word | quote)* ("```" ("python" | "calculate") code | "`")?'}
# How a cell must begin, by `Request.purpose`. Otherwise a weak model reads a table with pandas, copies its
# last cell, or writes comments without end.
_GRAMMAR_CELLS = {
    "load": r'((("import " | "from " | "#") [^\n]+)? "\n"){0,14} "df = " load code',
    "fix": r'"# The error was caused by " [^\n]{1,160} "\n# To fix it, " [^\n]{1,160} terse',
    "print": r'"print(" [^\n]+ code',
    None: r"[^ `@\n] [^\n]* code",
}


def system_prompt(request: Request) -> str:
    """Return the system prompt with the rules for fences. They never change, so that servers can cache it."""
    names = [tool.name for tool in request.tools]
    rules = _HOW_TO_CALL.format(_HOW_TO_CALCULATE if "calculate" in names else "")
    return f"{request.system}\n\n{rules}" if names else request.system


def without_tools(request: Request, *, has_grammar: bool) -> Request:
    """Return the same conversation as plain text."""
    messages = [_as_text(message) for message in request.messages]
    # The next request will lack these words, so the server must then read the model's code again.
    is_enforced = has_grammar and request.tool_choice != "none"
    if request.tools and request.tool_choice != "auto" and not is_enforced:
        must = "no block of code" if request.tool_choice == "none" else f"a `{_language(request)}` block"
        messages[-1] = replace(messages[-1], text=f"{messages[-1].text}\n\nYour next reply must hold {must}.")
    return Request(system_prompt(request), messages, output_schema=request.output_schema)


def grammar(request: Request, *, may_think: bool) -> str | None:
    """Return a grammar that enforces the request's `tool_choice`, and ends the reply with its first call."""
    may_draft = may_think and request.tool_choice == "auto"  # The reply must not end at code in its thoughts.
    if not request.tools or request.output_schema is not None or may_draft:
        return request.grammar
    block = rf'"```{_language(request)}\n" {_GRAMMAR_CELLS[request.purpose]}'
    return f"root ::= {_GRAMMAR_ROOTS.get(request.tool_choice, block)}{_GRAMMAR_RULES}"


def find_calls(text: str, *, cut_off: bool) -> Iterator[tuple[int, ToolCall]]:
    """Yield each block as a call, with the place where it starts."""
    at = 0
    while opening := _OPENING.search(text, at):
        body, at, is_closed = _body_after(opening)
        tool = "calculate" if opening["language"].lower() == "calculate" else "run_code"
        arguments = {_BLOCKS[tool][1]: textwrap.dedent(body).strip()}
        yield opening.start(), ToolCall(tool, json.dumps(arguments), cut_off=cut_off and not is_closed)


def strip_fence(code: str) -> str:
    """Return the code of an argument without the fences that a model has put around it, or within it."""
    if "```" not in code and "~~~" not in code:
        return code
    if _MAGIC.search(code):  # A shell command or the body of a magic may hold fences of its own.
        block = _WRAPPED.fullmatch(code.strip())
        return textwrap.dedent(block[2]) if block else code
    bare = _ANY_FENCE.sub(lambda found: "" if found["fence"] else found[0], code)
    return code if bare == code else textwrap.dedent(bare).strip()


def _language(request: Request) -> str:
    return _BLOCKS.get(request.tool_choice, _BLOCKS["run_code"])[0]


def _body_after(opening: re.Match[str]) -> tuple[str, int, bool]:
    """Return a block's text, where it ends, and whether it is closed. A fence inside a string is text."""
    text, start = opening.string, opening.end()
    closing = rf"(?P<fence>(?<!`){opening['fence']}`*+[ \t\r]*$)"
    for found in re.compile(f"{_STRINGS}|{closing}", re.DOTALL | re.MULTILINE).finditer(text, start):
        # If a string never ends, the code is wrong, and the first fence will do.
        end = re.compile(closing, re.MULTILINE).search(text, start) if found["open"] else found
        if end and end["fence"]:
            return text[start : end.start()], end.end(), True
    return text[start:], len(text), False


def _as_text(message: Message) -> Message:
    if isinstance(message, ToolMessage):
        return UserMessage(f"Output:\n{message.text}", is_question=False)
    if isinstance(message, AssistantMessage) and message.calls:
        text = "\n\n".join(filter(None, [message.text, *map(_as_block, message.calls)]))
        return replace(message.with_calls(()), text=text)
    return message


def _as_block(call: ToolCall) -> str:
    try:
        language, argument = _BLOCKS[call.name]
        body = str(call.parse()[argument])
    except (KeyError, ValueError):
        language, body = "text", f"{call.name} {call.arguments}"
    return markdown.block(body, language)
