"""The server's messages in Chinese."""

import ast
import re
import string
import typing
from pathlib import Path

import pytest

import fumehood
from conversing import DONE, Talk, until
from fumehood.models.api.failures import FailureKind, RequestFailure
from fumehood.models.scripted import Reply
from fumehood.models.settings import Endpoint
from fumehood.server.translation import read_catalog, to_chinese

SOURCE = Path(fumehood.__file__).parent
# The page calls nothing in these parts of the server.
NOT_FOR_THE_PAGE = {"sandboxes", "sandboxes.py", "mcp.py", "status.py", "metrics.py", "keys.py", "app.py"}
NOT_FOR_THE_PAGE |= {"e2b", "openai"}
# These hold text for a model, a sandbox, a program or the operator.
NOT_FOR_PEOPLE = {"prompt.py", "database.py", "personal_files.py"}
MODULES = [
    *(
        path
        for path in SOURCE.glob("server/**/*.py")
        if not NOT_FOR_THE_PAGE & {*path.relative_to(SOURCE).parts}
    ),
    *(SOURCE / "agent" / f"{name}.py" for name in ("branch", "loop", "resume", "snapshots")),
    SOURCE / "agent/replay/snapshot.py",
    *(path for path in SOURCE.glob("projects/**/*.py") if path.name not in NOT_FOR_PEOPLE),
    *(path for path in SOURCE.glob("analyses/**/*.py") if path.name not in NOT_FOR_PEOPLE),
]
# The calls and names whose texts are for the log, OpenAPI, the browser or a model.
UNSEEN_CALLS = re.compile(
    r"notice\w*|logger\.\w+|re\.\w+|HTTPBearer|StoredJson|ToolMessage|Field|Query|StorageError"
)
UNSEEN_NAMES = re.compile(r"\w*(for_model|_POLICY|RESPONSES|REPLIES|HEADERS)|_HIDDEN|remedy|heading|unquoted")
UNSEEN_TEXTS = (
    *("Nothing runs", "sandbox allow-scripts", "<!doctype", "Attach it again"),
    # Mistakes in a request that the page never makes.
    *("Send the file as a form", "The form cannot", "fumehood does not offer"),
    *("The request's headers", "give either `cell`", "every row needs", "only a request with"),
    # For the model.
    *("nobody answered", "These variables could not be kept, so", "Its variables are", "Some or all of its"),
    *("a cell that the user", "your work on", "The policy now hides", "The cell", "some whose names"),
)


def texts_in(node):
    """Yield the pieces of each text in a syntax tree that an analyst may read, without the values in them."""
    match node:
        case ast.Expr(ast.Constant()):
            return
        case ast.Call(called) if UNSEEN_CALLS.fullmatch(ast.unparse(called)):
            return
        case ast.Assign([name]) | ast.AnnAssign(name) | ast.AugAssign(name) if UNSEEN_NAMES.fullmatch(
            ast.unparse(name).removeprefix("self.")
        ):
            return
        case ast.Constant(str(text)) if not text.strip().startswith(UNSEEN_TEXTS):
            yield from (piece.strip(" .,:(") for piece in text.split(". "))
    for child in ast.iter_child_nodes(node):
        yield from texts_in(child)


def untranslated(code):
    templates = "\n".join(read_catalog())
    sentences = (text for text in texts_in(ast.parse(code)) if re.search(r"[A-Za-z] [a-z]", text))
    return [text for text in sentences if text not in templates]


def test_every_message_has_a_translation():
    missing = {path.name: found for path in MODULES if (found := untranslated(path.read_text("utf-8")))}
    assert missing == {}, "Add these to a file in server/translation/zh."
    control = 'raise ApiError(400, "invalid", f"The moon {name} is full. Try again.")'
    assert untranslated(control) == ["The moon", "is full"]


def test_each_translation_keeps_its_values_and_is_reached():
    for english, chinese in read_catalog().items():
        slots = re.findall(r"\{~?\}", english)
        fields = {int(name) for _, name, _, _ in string.Formatter().parse(chinese) if name}
        assert fields == set(range(len(slots))), english
        given = english.replace("{}", "7").replace("{~}", "time")
        assert to_chinese(given) == chinese.format(*("7" if slot == "{}" else "时间" for slot in slots))


@pytest.mark.parametrize("kind", typing.get_args(FailureKind))
def test_each_failure_of_a_model(kind):
    for url, detail in [("http://localhost/v1", "HTTP 500: Oops (twice). Try again"), ("local", "")]:
        chinese = to_chinese(RequestFailure(kind, detail).error(Endpoint("m", url), 3).for_callers)
        assert detail in chinese
        assert not re.search(r"[A-Za-z] [a-z]{2}", chinese.replace(detail, "")), chinese


def test_names_and_unknown_sentences_stay_as_they_are():
    name = "time. {0} Try again.csv"
    assert to_chinese(f"The file {name} may have changed.") == f"文件 {name} 可能已更改。"
    assert to_chinese("Something new. Try again.") == "Something new. 请重试。"


def test_a_request_that_asks_for_chinese_gets_it_beside_the_english(make_server, model):
    settings = {"model": model.section | {"retries": 1}, "files": {"deny": ["**/salaries*"]}}
    with make_server(**settings, agent={"max_steps": 2}, server={"warm_sandboxes": 0}) as server:
        talk, chinese = Talk(server.client("ann"), model), {"Fumehood-Language": "zh"}
        english = talk.put("salaries.csv", b"x").json()["error"]
        talk.client.headers.update(chinese)
        assert talk.put("salaries.csv", b"x").json()["error"] == english | {
            "translation": "salaries.csv 被拒绝：它匹配 files.deny 中的“**/salaries*”。"
        }
        assert "密钥" in server.client().get("/v1/me", headers=chinese).json()["error"]["translation"]

        after = talk.start(*[Reply(status=500, error="Oops")] * 2)["last_event_id"]
        with talk.follow(after) as stream:
            assert until(stream, "retry")["translation"] == "模型服务繁忙或出现故障（HTTP 500: Oops）"
            assert until(stream, "error")["error"]["translation"].endswith("已尝试 2 次。请稍后重试。")
        talk.client.headers["Fumehood-Language"] = "en"
        with talk.follow(after) as stream:
            assert "translation" not in str(list(stream))

        talk.client.headers.update(chinese)
        talk.put("a.csv", b"old")
        talk.ask(Reply(code="print(open('a.csv').read())"), DONE)
        talk.put("a.csv", b"new")
        talk.ask(Reply(code="1"), Reply(code="2"), Reply(status=400, error="Oops"))
        page = talk.client.get(f"/page/conversations/{talk.id}").json()["turns"][-1]
        assert len(page["notes"]) == 3 and not re.search(
            "[a-z] [a-z]", "".join(n["text"] for n in page["notes"])
        )
        assert page["answer"]["text"].startswith("模型还没有给出回答，就达到了步数上限。模型服务拒绝了请求")
        assert talk.turns[-1]["answer"]["text"].startswith("The steps limit was reached")
