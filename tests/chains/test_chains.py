import json
import os
import re
from pathlib import Path

import pytest

from fumehood import Chain, Policy, ToolContext, ToolError, UsageError, tool
from fumehood.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = {"rows": [[1, "茶"], [2, "b"]], "items": 3, "price": "0.00", "none": None}


def echo(value: object = None):
    """Echo."""
    return value


def fail():
    """Fail."""
    raise ToolError("It broke.")


def value_of(expression):
    steps = [
        {"name": "数据", "tool": "echo", "arguments": {"value": DATA}},
        {"tool": "echo", "computed": {"value": expression.replace("DATA", "steps.数据.result")}},
    ]
    return Chain(steps).run(tools=[echo])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("DATA.rows[-1][0] + DATA.items * 2", 8),
        ("{'n': len(DATA['rows']), 'first': DATA.rows[:1]}", {"n": 2, "first": [[1, "茶"]]}),
        ("f'{DATA.rows[0][1]!r} {DATA.items / 2:.2f} {DATA.rows[0]}'", "'茶' 1.50 [1, \"茶\"]"),
        ("float(DATA.price) == 0 and\n 1 < DATA.items <= 3 and DATA.none is None", True),
        ("DATA.absent if 'absent' in DATA else false", False),
        ("round(5, -999999999)", 0),
        ("DATA.none", None),
    ],
)
def test_computed_arguments(expression, expected):
    result = value_of(expression)
    assert (result.error, result.result) == (None, expected)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("DATA.row", "has no 'row': its keys are rows, items"),
        ("DATA.rows[2]", "it is a list of 2"),
        ("DATA.price == 0", "compares text with a number"),
        ("'a' * 10000000000", "is text, not a number"),
        ("DATA.price.__class__", "has no '__class__'"),
        ("1 / 0", "division by zero"),
    ],
)
def test_an_expression_with_no_value_fails_its_step(expression, words):
    result = value_of(expression)
    assert (result.ok, result.steps["echo"].outcome) == (False, "invalid")
    assert words in result.error


@pytest.mark.parametrize(
    "expression",
    [
        "9**9**9",
        "open('x')",
        "[x for x in DATA]",
        "f'{1:999999999}'",
        "(" * 999,
        "-" * 999 + "1",
        "1" * 3000,
        "#",
    ],
    ids=lambda text: text[:20],
)
def test_unbounded_work_is_refused_before_the_run(expression):
    with pytest.raises(UsageError, match=r"step echo: computed\.value"):
        value_of(expression)


def test_arguments_are_never_references():
    literal = ["steps.a.result", "${inputs.x}", {"from": "a"}]
    assert Chain([{"tool": "echo", "arguments": {"value": literal}}]).run(tools=[echo]).result == literal


def test_conditions_and_errors():
    steps = [
        {"tool": "fail", "on_error": "continue"},
        {"name": "unused", "tool": "echo", "when": "steps.fail.ok"},
        {
            "name": "why",
            "tool": "echo",
            "when": "steps.unused.skipped",
            "computed": {"value": "steps.fail.error"},
        },
        {"name": "text", "tool": "echo", "when": "'false'", "on_error": "continue"},
        {"name": "stop", "tool": "echo", "computed": {"value": "steps.unused.result"}},
        {"name": "last", "tool": "echo"},
    ]
    result = Chain(steps).run(tools=[echo, fail])
    outcomes = [step.outcome for step in result.steps.values()]
    assert outcomes == ["error", "skipped", "ok", "invalid", "invalid", "not_run"]
    assert result.steps["why"].result == "It broke."
    assert "stopped at step stop: computed.value: step unused was skipped" in result.error


def test_every_problem_is_reported_before_any_step_runs():
    ran = []

    def note(count: int):
        """Note."""
        ran.append(count)

    steps = [
        {"tool": "note", "arguments": {"count": 1}},
        {"name": "a", "tool": "note", "computed": {"count": "steps.b.result"}, "when": "inputs.dya = 1"},
        {"name": "b", "tool": "note", "arguments": {"count": "x"}, "computed": {"cuont": "inputs.dya"}},
        {"tool": "note", "on_eror": "continue"},
        {"tool": "calculat"},
        {"tool": "fail"},
        {"tool": "echo"},
    ]
    policy = Policy(tools={"allow": ["*"], "deny": ["fail"], "require_approval": ["echo"]})
    with pytest.raises(UsageError) as raised:
        Chain(steps, inputs={"day": {}, "n": {"type": "integer", "default": "x"}}).run(
            policy=policy, tools=[note, fail, echo]
        )
    for words in (
        "step b has not run by then",
        "step a: when: cannot read it",
        "step b: count must be a valid integer",
        "cuont is unknown (did you mean count?)",
        "there is no input dya",
        "step 4: an earlier step is named note too",
        "did you mean on_error?",
        "calculat is unknown (did you mean calculate?)",
        "fail is not allowed",
        "echo needs a person's approval",
        "day is missing",
        "input n: the default",
    ):
        assert words in str(raised.value)
    assert ran == []


def test_steps_pass_the_gate():
    @tool(approval=True)
    def who(context: ToolContext):
        """Who."""
        return [context.origin, context.caller.name]

    chain = Chain([{"tool": "who"}])
    assert chain.run(tools=[who], approve=lambda _: True, caller="ann").result == ["chain", "ann"]
    assert chain.run(tools=[who], approve=lambda _: False).steps["who"].outcome == "denied"
    with pytest.raises(UsageError, match=r"roles\.guest"):
        chain.run(tools=[who], policy=Policy(roles={"guest": {"tools": {"deny": ["who"]}}}), role="guest")
    log = Path(os.environ["FUMEHOOD_HOME"], "audit.jsonl").read_text(encoding="utf-8")
    assert "roles.guest" in log
    assert re.search(r'"origin": ?"chain"', log)


def test_cells_share_a_sandbox_and_get_values_as_variables(make_policy):
    text = "'; raise SystemExit # \\\n中"
    steps = [
        {
            "name": "a",
            "tool": "run_code",
            "arguments": {"code": "x = text"},
            "computed": {"text": "inputs.t"},
        },
        {"name": "b", "tool": "run_code", "arguments": {"code": "open('t.txt', 'w').write(x)"}},
        {"name": "c", "tool": "run_code", "arguments": {"code": "1 / 0"}},
    ]
    result = Chain(steps, inputs={"t": {}}).run({"t": text}, policy=make_policy())
    assert result.files == {"t.txt": text.encode()}
    assert result.steps["b"].result == {"stdout": "", "text": str(len(text)), "files": ["t.txt"]}
    assert "ZeroDivisionError" in result.error


def test_the_command_runs_the_example(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    saved = tmp_path / "windows.toml"
    saved.write_text((EXAMPLES / "growth_chain.toml").read_text(), encoding="utf-8-sig", newline="\r\n")
    command = ["chain", str(saved), "--policy", str(EXAMPLES / "sales_policy.toml"), "--input"]
    assert main([*command, "region=North"]) == 0
    assert capsys.readouterr().out == "1.4\n"
    assert main([*command, "region=North", "--input", "year=2024", "--json"]) == 0
    assert [step["outcome"] for step in json.loads(capsys.readouterr().out)["steps"]] == [
        "ok",
        "ok",
        "skipped",
    ]
    assert main([*command, "region=Mars"]) == 1
    assert "no region 'Mars'" in capsys.readouterr().err
    assert main([*command, "region"]) == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[[steps]]\ntool = 'calculate'", "Start the file with version = 1"),
        (b"version = 2", "needs a newer fumehood"),
        (b"version = 1\n[[step]]\ntool = 'calculate'", "did you mean steps?"),
        (b"version = 1\ninputs = { n = 3 }\nsteps = [5]", "input n: must be a table"),
        (b"version = ", "not valid TOML"),
        ("version = 1".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 5000, "nests too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_its_fix(content, words, tmp_path, capsys):
    (tmp_path / "chain.toml").write_bytes(content)
    assert main(["chain", str(tmp_path / "chain.toml")]) == 2
    assert words in capsys.readouterr().err
