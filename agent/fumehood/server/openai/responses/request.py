"""The body that creates a response, and what it asks of the agent."""

import json
import time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import from_json

from fumehood.agent.functions import Functions
from fumehood.agent.output_type import OutputType, output_type
from fumehood.models.messages import ToolDefinition
from fumehood.policy import Policy
from fumehood.privacy import withholding

from ...errors import ApiError, unsupported
from ..container_routes import ContainerOptions
from .items import Items

CODE_OUTPUTS = "code_interpreter_call.outputs"
# These tune OpenAI's own models and caches, or name the end user. Programs send them unasked.
_IGNORED = {"reasoning", "truncation", "service_tier", "stream_options", "user", "safety_identifier"}
_IGNORED |= {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
_MAX_ITEMS = 5000
_ADVICE = {
    "conversation": "Use previous_response_id, or send the whole history.",
    "prompt": "Send the prompt's text as instructions.",
    "max_tool_calls": "The operator limits the steps with agent.max_steps.",
}


class AutoContainer(ContainerOptions):
    """Asks for the container of the earlier responses, or else for a new one."""

    type: Literal["auto"]


class CodeInterpreter(BaseModel):
    """The tool that runs code."""

    type: Literal["code_interpreter"]
    container: AutoContainer | str


class Function(BaseModel):
    """A tool that the client runs."""

    type: Literal["function"]
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Format(BaseModel):
    """The form of the answer."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "answer"
    description: str | None = None
    json_schema: dict[str, Any] | None = Field(default=None, alias="schema")


class Text(BaseModel):
    """The options of the answer's text."""

    format: Format | None = None


def _offered(tool: object) -> object:
    match tool:
        case {"type": str(kind)} if kind not in ("code_interpreter", "function"):
            raise unsupported(
                f"the tool {kind:.60}", "The tools are code_interpreter and your own functions."
            )
    return tool


class NewResponse(BaseModel):
    """A request for a response. A field that is null counts as absent."""

    model: str | None = None
    """Any name, since the server has one model. The response names that."""
    input: Annotated[Items, Field(max_length=_MAX_ITEMS)] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[
        Annotated[CodeInterpreter | Function, Field(discriminator="type"), BeforeValidator(_offered)]
    ] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    text: Text = Text()
    include: list[str] = []
    max_output_tokens: Annotated[int, Field(gt=0, lt=2**31)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    metadata: Annotated[dict[str, str], Field(max_length=16)] = {}
    store: bool = True
    stream: bool = False
    background: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_fields(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        for name, value in body.items():
            if value and name not in cls.model_fields and name not in _IGNORED:
                raise unsupported(f"the parameter {name:.60}", _ADVICE.get(name, "Leave it out."))
        return {name: value for name, value in body.items() if value is not None}

    @property
    def interpreter(self) -> CodeInterpreter | None:
        """The code interpreter, if it is among the tools."""
        return next((tool for tool in self.tools if isinstance(tool, CodeInterpreter)), None)

    @property
    def functions(self) -> Functions:
        """The client's functions."""
        no_arguments = {"type": "object", "properties": {}}
        definitions = [
            ToolDefinition(tool.name, tool.description or "", tool.parameters or no_arguments)
            for tool in self.tools
            if isinstance(tool, Function)
        ]
        return Functions(definitions, self.parallel_tool_calls)

    @property
    def model_options(self) -> dict[str, Any]:
        """The options that are passed on to the model."""
        return self.model_dump(include={"temperature", "top_p"}, exclude_none=True)

    def check(self, policy: Policy) -> None:
        """Raise an `ApiError` if the fields do not go together, or the caller's policy forbids them."""
        names = ["run_code" if isinstance(tool, CodeInterpreter) else tool.name for tool in self.tools]
        if len(set(names)) < len(names) or self.functions.has("run_code"):
            raise ApiError(400, "invalid", "Give each tool once, and name no function run_code.")
        self.choice()
        try:
            # Much of the request is written out again. This parser is stricter than the one that read it.
            from_json(json.dumps(self.new_body("", ""), allow_nan=False))
        except (ValueError, RecursionError):
            message = "The request is nested too deeply, or has NaN or broken text. Send plain JSON."
            raise ApiError(400, "invalid", message) from None
        if self.background and not self.store:
            raise ApiError(400, "invalid", "A response in the background must be stored. Leave store out.")
        if "message.output_text.logprobs" in self.include:
            raise unsupported("logprobs", "Take them out of include.")
        if self.interpreter and not (ruling := policy.ruling_on_tool("run_code")).allowed:
            raise ApiError(403, "denied", f"The policy does not let you run code: {ruling.rule}.")
        if self.functions.definitions and withholding.withholds_values(policy):
            message = (
                'The policy sets privacy.share = "schema", so the model may not read what a function returns.'
            )
            raise ApiError(400, "invalid", f"{message} Leave the functions out.")

    def choice(self) -> str:
        """Return `tool_choice` as the agent takes it."""
        match self.tool_choice:
            case "required" if self.tools:
                return "required" if self.functions.definitions else "run_code"
            case "auto" | "none":
                return self.tool_choice
            case {"type": "code_interpreter"} if self.interpreter:
                return "run_code"
            case {"type": "function", "name": str(name)} if self.functions.has(name):
                return name
        raise ApiError(400, "invalid", "tool_choice must be auto or none, or ask for one of the given tools.")

    def output(self, policy: Policy) -> OutputType | None:
        """Return the type that the answer must have, if any."""
        match self.text.format:
            case Format(type="json_object"):
                return output_type({"type": "object"}, policy)
            case Format(type="json_schema", json_schema=dict(schema), description=description):
                return output_type(({"description": description} if description else {}) | schema, policy)
            case Format(type="json_schema"):
                raise ApiError(400, "invalid", "A text.format of the type json_schema needs a schema.")
        return None

    def new_body(self, id: str, model: str) -> dict[str, Any]:
        """Return the response to this request, as it is before any work."""
        repeated = self.model_dump(by_alias=True, exclude={"input", "include", "stream"})
        return repeated | {
            "id": id,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "truncation": "auto",
            "text": {"format": (self.text.format or Format()).model_dump(by_alias=True, exclude_none=True)},
            "output": [],
            "evidence_flags": [],
            **dict.fromkeys(("error", "incomplete_details", "usage", "completed_at")),
        }
