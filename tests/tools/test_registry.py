"""Tests how a tool's definition is read from its function, and how arguments are bound."""

import asyncio
import dataclasses
import datetime as dt
import enum
import functools
import json
import socket
import threading
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from fumehood import Policy, ToolContext, ToolError, UsageError, tool
from fumehood.policy.caller import Caller
from fumehood.tools.registry import Registry

CONTEXT = ToolContext(
    caller=Caller("ann"), cancelled=threading.Event(), policy=Policy(), origin="code", deadline=0
)


def define(target):
    (definition,) = (each for each in Registry.load(Policy(), [target]).values() if each.offered)
    return definition


def call(definition, **arguments):
    return definition.invoke(definition.bind(arguments), CONTEXT)


def taking(kind):
    def echo(value: kind):
        """Echo."""
        return value

    return define(echo)


class Unit(enum.Enum):
    KG = "kg"
    TON = "吨"


class Line(BaseModel):
    title: str
    count: int = 1
    unit: Unit = Unit.KG


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    age: str


class Dog(BaseModel):
    kind: Literal["dog"]
    age: int


@dataclasses.dataclass
class Span:
    start: dt.date


@tool(idempotent=True, timeout="2m", cache=30)
def order(
    lines: list[Line], context: ToolContext, due: dt.date | None = None, limit: int = Field(5, ge=1, le=9)
) -> list[Span]:
    """Place an order.

    Args:
        lines: What to buy.
        limit: How many at most.

    Returns:
        When it ships.
    """
    return lines, context.caller.name, due, limit


def test_a_definition_comes_from_the_signature_and_the_docstring():
    definition = define(order)
    assert (definition.description, definition.timeout, definition.cache) == ("Place an order.", 120, 30)
    assert definition.signature == (
        "order(lines: list[{'title': str, 'count': NotRequired[int], "
        "'unit': NotRequired[Literal['kg', '吨']]}], due: date | None = None, limit: int = 5)"
        " -> list[{'start': date}]"
    )
    assert "limit: How many at most. (at least 1, at most 9)" in definition.stub().doc
    assert call(definition, lines=[{"title": "tea", "unit": "吨"}], due="2024-01-31") == (
        [Line(title="tea", unit=Unit.TON)],
        "ann",
        dt.date(2024, 1, 31),
        5,
    )


def test_both_openai_formats_hold_a_schema_without_references():
    chat, responses = define(order).for_chat(), define(order).for_responses()
    assert responses == {"type": "function", "strict": False, **chat["function"]}
    assert chat["function"]["description"].endswith("When it ships.")
    schema = chat["function"]["parameters"]
    assert "$ref" not in json.dumps(schema)
    assert (schema["required"], schema["additionalProperties"]) == (["lines"], False)
    assert schema["properties"]["lines"]["items"]["properties"]["title"] == {"type": "string"}
    assert "(?!" not in json.dumps(taking(Decimal).parameters)


def test_a_model_that_contains_itself_keeps_a_reference_that_resolves():
    definition = taking(Tree)
    assert list(definition.parameters["$defs"]) == ["Tree"]
    assert call(definition, value={"size": 1, "children": [{"size": "2"}]}).children[0].size == 2


@pytest.mark.parametrize(
    "rest",
    [
        "Args:\n        city: The city.",
        "Parameters\n    ----------\n    city : str\n        The city.",
        ":param city: The city.",
    ],
)
def test_docstring_styles(rest):
    def weather(city: str): ...

    weather.__doc__ = f"查天气。\n\n    Note: it is today's.\n\n    {rest}\n    "
    definition = define(weather)
    assert definition.description == "查天气。\n\nNote: it is today's."
    assert definition.parameters["properties"]["city"]["description"] == "The city."


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (int, "5", 5),
        (int, 5.0, 5),
        (int, 10**30, 10**30),
        (float, "2.5", 2.5),
        (bool, "False", False),
        (int | str, "5", "5"),
        (list[int], "[1, 2]", [1, 2]),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (set[int], [1], {1}),
        (dict[int, float], {"1": "2"}, {1: 2.0}),
        (Decimal, "0.10", Decimal("0.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (dt.date, "2024-01-31T00:00:00", dt.date(2024, 1, 31)),
        (dt.date, dt.date(2024, 1, 31), dt.date(2024, 1, 31)),
        (dt.datetime, "2024-01-31", dt.datetime(2024, 1, 31)),
        (dt.datetime, "2024-01-31 09:30Z", dt.datetime(2024, 1, 31, 9, 30, tzinfo=dt.UTC)),
        (dt.timedelta, 90.5, dt.timedelta(seconds=90.5)),
        (Span, {"start": "2024-01-31"}, Span(dt.date(2024, 1, 31))),
        (Cat | Dog, {"kind": "dog", "age": "3"}, Dog(kind="dog", age=3)),
    ],
)
def test_loose_json_with_one_meaning_is_read(kind, value, expected):
    read = call(taking(kind), value=value)
    assert (read, type(read)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[(int, value) for value in (True, 2.5, "007", "1,000", None, 1e30, "true")],
        *[(float, value) for value in (True, "NaN", "1e999", float("nan"), float("inf"))],
        *[(dt.date, value) for value in (20240131, "86400", "01/02/2024", "2024-01-31T09:00:00")],
        (dt.datetime, "20240131"),
        (dt.time, 930),
        (bool, 1),
        (bool, "maybe"),
        (str, 5),
        (str, "\ud800"),
        (Literal[1, 2], True),
        (list[str], "abc"),
        (Unit, "KG"),
        (Line, {"title": "tea", "cuont": 3}),
        (Line, "tea"),
        (Annotated[int, Field(le=9)], 10),
    ],
)
def test_ambiguous_or_wrong_json_is_refused(kind, value):
    with pytest.raises(ToolError, match="Bad arguments for echo"):
        call(taking(kind), value=value)


def test_every_bad_argument_is_named_at_once():
    with pytest.raises(ToolError) as raised:
        define(order).bind({"lines": [{"count": "x"}], "limt": 1, "due": 5, "context": {}})
    for words in (
        "limt is unknown (did you mean limit?)",
        "lines[0].title is missing",
        "lines[0].count must",
    ):
        assert words in str(raised.value)
    assert "context is unknown" in str(raised.value)
    assert "due must" in str(raised.value)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["title", "count"]), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(["lines", "due", "limit", "field0"]), JSON) | JSON)
def test_any_json_binds_or_is_a_tool_error(arguments):
    try:
        bound = define(order).bind(arguments)
    except ToolError as error:
        assert str(error).startswith("Bad arguments")
    else:
        assert all(isinstance(line, Line) for line in bound["lines"])
        assert 1 <= bound["limit"] <= 9


def test_names_that_pydantic_keeps_for_itself_can_be_arguments():
    def look(schema: str, json: bool = False, _x: int = 0, model_config: str = ""):
        """Look."""
        return schema, json, _x

    assert call(define(look), schema="a", _x=2) == ("a", False, 2)


def test_methods_classes_partials_and_coroutines():
    class Till:
        rate = 2

        @tool
        async def convert(self, amount: float) -> float:
            """Convert."""
            return amount * self.rate

    @tool
    class HTTPCount:
        """Count."""

        def __call__(self, text: str) -> int:
            return len(text)

    @tool(approval=True)
    def send(text: str, key: str):
        """Send."""
        return key

    assert asyncio.run(call(define(Till()), amount=4)) == asyncio.run(Till().convert(4)) == 8
    assert (define(HTTPCount).name, call(define(HTTPCount), text="abc")) == ("http_count", 3)
    fixed = define(functools.partial(send, key="k"))
    assert (fixed.signature, fixed.approval, call(fixed, text="")) == ("send(text: str) -> Any", True, "k")
    renamed = Registry.load(Policy(), [send, tool(name="post")(send), tool(name="swap")(Till().convert)])
    assert (renamed["send"].approval, renamed["post"].approval) == (True, False)
    assert renamed["swap"].signature == "swap(amount: float) -> float"


def test_all_problems_are_reported_together():
    def silent(link: socket.socket, later: "Missing", *rest) -> socket.socket: ...  # noqa: F821

    @tool.factory
    def failing():
        raise KeyError("token")

    @tool.factory
    def twins():
        return [tool(name="twin", description="x")(lambda: None) for _ in range(2)]

    others = [tool(name=name, description="x", timeout=t)(lambda: 1) for name, t in [("", 1), ("a", "soon")]]
    with pytest.raises(UsageError) as raised:
        Registry.load(Policy(), [silent, failing, twins, 5, tool(name="run_code")(order), *others])
    for words in (
        "silent (tools=): it has no description",
        "link has the unsupported type socket.socket",
        "unsupported return type socket.socket",
        "name 'Missing' is not defined",
        "rest cannot be passed by name",
        "failing (tools=): it cannot be built: KeyError: 'token'",
        "twin (tools=): the name is taken",
        "run_code (tools=): the name is taken",
        "the name '' is not usable",
        "timeout: 'soon' is not a duration",
        "int is not a function",
    ):
        assert words in str(raised.value)
