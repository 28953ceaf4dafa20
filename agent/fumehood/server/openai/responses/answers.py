"""Turns the agent's answer into a message, with citations of files and with its evidence flags."""

import re
from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from fumehood.events import Answer
from fumehood_sandbox.guest.layout import WORK

from ..containers import Container

FLAGS_HEADING = "\n\n**Check these numbers:**"
_ADDRESS = f"sandbox:{WORK}/"
_LINK_TARGET = re.compile(r"(?<=\]\()((?:[^()\n]|\([^()\n]*\))+)(?=\))")


def message_for(
    answer: Answer,
    container: Container | None,
    names: Collection[str],
    made: Collection[str],
    *,
    is_typed: bool,
) -> dict[str, Any]:
    """Return the fields of an answer's message. Of the container's files `names`, some were `made`."""
    text = answer.text
    if not is_typed:
        text = _with_addresses(text, names)
        if answer.flags:
            text += f"{FLAGS_HEADING} {' '.join(f'{flag}.' for flag in answer.flags)}"
    spans = list(_mentions(text, names))
    mentioned = {name for name, _, _ in spans}
    spans += [(name, 0, 0) for name in made if name in names and name not in mentioned]
    annotations = [
        {
            "type": "container_file_citation",
            "container_id": container.id,
            "file_id": container.file_id(name),
            "filename": name,
            "start_index": start,
            "end_index": end,
        }
        for name, start, end in spans
        if container
    ]
    return {
        "type": "message",
        "role": "assistant",
        "status": "incomplete" if answer.limit else "completed",
        "content": [{"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}],
        "evidence_flags": [asdict(flag) | {"message": str(flag)} for flag in answer.flags],
    }


def _with_addresses(text: str, names: Collection[str]) -> str:
    """Write the links to files as OpenAI does, since programs look for that form."""

    def address(link: re.Match[str]) -> str:
        name = unquote(link[1]).strip("<>").removeprefix("./")
        return _ADDRESS + name if name in names else link[1]

    return _LINK_TARGET.sub(address, text)


def _mentions(text: str, names: Collection[str]) -> Iterator[tuple[str, int, int]]:
    """Yield the name and the span of each mention of a file. A name with no dot could be any word."""
    if not (present := sorted((name for name in names if name in text), key=len, reverse=True)):
        return
    folder, name = rf"(?:sandbox:)?{WORK}/|\./", "|".join(map(re.escape, present))
    for found in re.finditer(rf"(?<![\w/.-])({folder})?({name})(?![\w/-]|\.\w)", text, re.ASCII):
        if found[1] or "." in found[2]:
            yield found[2], *found.span()
