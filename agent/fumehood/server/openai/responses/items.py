"""The items of a response's input, in which a client may also send back earlier output."""

import base64
import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, model_validator

from ...errors import ApiError, unsupported

_ITEM_TYPES = ("message", "code_interpreter_call", "function_call", "function_call_output", "item_reference")


class TextPart(BaseModel):
    """Text in a message or in a function's output."""

    type: Literal["input_text", "output_text"]
    text: str


class FilePart(BaseModel):
    """A file that goes into the container: one of /files, or one that comes with the request."""

    type: Literal["input_file"]
    file_id: str | None = None
    filename: str | None = None
    file_data: str | None = Field(None, exclude=True)
    file_url: str | None = None

    @model_validator(mode="after")
    def _refuse_addresses(self) -> "FilePart":
        if self.file_url:
            raise unsupported("file_url", "Send the file as file_data, or upload it and give its file_id.")
        return self

    def content(self) -> bytes:
        """Return what `file_data` holds, which is base64 alone or in a data URL."""
        if self.file_data is None or not self.filename:
            raise ApiError(400, "invalid", "An input_file needs a file_id, or a filename with file_data.")
        try:
            return base64.b64decode("".join(self.file_data.rpartition(",")[2].split()), validate=True)
        except ValueError:
            message = f"The file_data of {self.filename!r:.200} is not base64. Encode the file's bytes."
            raise ApiError(400, "invalid", message) from None


def _as_parts(content: object) -> object:
    if isinstance(content, str):
        return [{"type": "input_text", "text": content}]
    for part in content if isinstance(content, list) else ():
        match part:
            case {"type": "input_image"}:
                raise unsupported("images as input", "Send one as an input_file, which code can then open.")
            case {"type": str(kind)} if kind not in ("input_text", "output_text", "input_file"):
                raise unsupported(f"content of the type {kind:.60}", "Send text or an input_file.")
    return content


class _Item(BaseModel):
    """What all items have. Other fields are ignored, since clients send back all that they got."""

    id: str | None = None


class Message(_Item):
    """A message of the user, the model or the developer."""

    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Annotated[
        list[Annotated[TextPart | FilePart, Field(discriminator="type")]], BeforeValidator(_as_parts)
    ]

    @property
    def text(self) -> str:
        """All of its text."""
        return "\n\n".join(part.text for part in self.content if isinstance(part, TextPart))


class CodeOutput(BaseModel):
    """The text or a picture that a cell gave. Only text is read back."""

    type: str
    logs: str | None = None


class CodeCall(_Item):
    """A cell that ran earlier."""

    type: Literal["code_interpreter_call"]
    code: str | None = None
    container_id: str
    outputs: list[CodeOutput] | None = None


class FunctionCall(_Item):
    """An earlier call of one of the client's functions."""

    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class FunctionOutput(_Item):
    """What the client's function returned."""

    type: Literal["function_call_output"]
    call_id: str
    output: Annotated[list[TextPart], BeforeValidator(_as_parts)]

    @property
    def text(self) -> str:
        """All of its text."""
        return "\n\n".join(part.text for part in self.output)


class Reference(_Item):
    """Stands for an item of a stored response's output."""

    type: Literal["item_reference"]
    id: str


def _as_items(given: object) -> object:
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not (isinstance(given, list) and all(isinstance(item, dict) for item in given)):
        return given
    items = []
    for item in given:
        kind = item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message")
        if kind in _ITEM_TYPES:
            items.append(item | {"type": kind})
        elif kind != "reasoning":  # Only the model that wrote that can read it.
            raise unsupported(f"input items of the type {kind!s:.60}", "Leave them out.")
    return items


Item = Message | CodeCall | FunctionCall | FunctionOutput | Reference
Items = Annotated[list[Annotated[Item, Field(discriminator="type")]], BeforeValidator(_as_items)]
read_items = TypeAdapter[list[Item]](Items).validate_python


def files_in(items: Iterable[Item]) -> list[FilePart]:
    """Return the files that are attached to these items."""
    messages = (item for item in items if isinstance(item, Message))
    return [part for message in messages for part in message.content if isinstance(part, FilePart)]


def digest_after(digest: str, items: Iterable[Item]) -> str:
    """Extend the digest of a history by some items. It covers only what every client sends back."""
    for item in items:
        fields = item.model_dump(exclude={"id", "outputs"})
        data = [digest, fields, [part.file_data for part in files_in([item])]]
        digest = hashlib.sha256(json.dumps(data).encode()).hexdigest()
    return digest


def as_listed(item: Item, id: str) -> dict[str, Any]:
    """Return an item as `input_items` lists it: with no file data, and with this id unless it has one."""
    fields = item.model_dump(exclude_none=True)
    fields.update(id=item.id or id, status="completed")
    if isinstance(item, Message):
        is_output = item.role == "assistant"
        text: dict[str, Any] = (
            {"type": "output_text", "annotations": []} if is_output else {"type": "input_text"}
        )
        fields["content"] = [part | text if "text" in part else part for part in fields["content"]]
    elif isinstance(item, CodeCall) and item.outputs:
        fields["outputs"] = [output for output in fields["outputs"] if "logs" in output]
    elif isinstance(item, FunctionOutput):
        fields["output"] = item.text
    return fields
