"""The arguments of the tools that the server has of its own."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .visit import Refused

_SHOWN_FAULTS = 5
HANDLE = {"type": "string", "description": "The handle that an earlier result gave."}


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    sandbox: Annotated[str | None, Field(description=HANDLE["description"])] = None

    @classmethod
    def read(cls, tool: str, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = [f"{each['loc'][0]!s:.60}: {each['msg']}" for each in error.errors()[:_SHOWN_FAULTS]]
            takes = ", ".join(cls.model_fields)
            raise Refused(f"Bad arguments for {tool}: {'; '.join(faults)}. It takes {takes}.") from None

    @classmethod
    def json_schema(cls) -> dict[str, Any]:
        """Without "or null", which several providers refuse in a tool's schema."""
        schema = cls.model_json_schema()
        properties = {
            name: {
                key: value
                for key, value in field.items()
                if key not in ("anyOf", "title") and value is not None
            }
            | field.get("anyOf", [{}])[0]
            for name, field in schema["properties"].items()
        }
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}


class Run(Arguments):
    code: str
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Seconds. It can only lower the limit."""
    checkpoint: bool = True
    """Leave out, unless a result advises false."""


class Upload(Arguments):
    name: str
    """A relative name, such as sales.csv."""
    content: str
    encoding: Literal["text", "base64"] = "text"
    """How content is spelt. Text is stored as UTF-8."""


class Attach(Arguments):
    path: str
    """A file or folder, absolute or relative to an allowed folder."""
    name: str | None = None
    """Its name in the sandbox, if not its own."""


class Download(Arguments):
    name: str
