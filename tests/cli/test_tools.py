"""Tests `fumehood tools`, roles, and approval at a terminal."""

import json
import subprocess
import sys
import zipfile

import pytest

from fumehood import FileDeniedError, Policy, Sandbox
from fumehood.cli import main
from fumehood.models.scripted import Call, Reply
from fumehood.tools.gate.approval import describe

SHOP = '''
from fumehood import tool

@tool
def price(item: str, count: int = 1) -> dict:
    """What an item costs."""
    return {"item": item, "total": 3 * count}

@tool(approval=True)
def order(item: str) -> str:
    """Buy an item."""
    return f"ordered {item}"
'''
POLICY = """
[tools]
allow = ["price", "order"]
direct = ["order"]
[roles.guest]
tools = { deny = ["order", "calculate", "run_code"] }
files = { deny = ["sales*"] }
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A third party's package, installed by pip."""
    folder = tmp_path_factory.mktemp("shop")
    files = {
        "acme_shop.py": SHOP,
        "acme_shop-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme-shop\nVersion: 1\n",
        "acme_shop-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "acme_shop-1.dist-info/entry_points.txt": "[fumehood.tools]\nshop = acme_shop\n",
        "acme_shop-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(wheel := folder / "acme_shop-1-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--target", folder / "site", wheel]
    subprocess.run(install, check=True, capture_output=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def shop(site, workplace, monkeypatch):
    (workplace / "policy.toml").write_text(POLICY)
    monkeypatch.setenv("FUMEHOOD_POLICY", "policy.toml")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)


@pytest.fixture
def command(capsys):
    return lambda *words: (main(words), *capsys.readouterr())


def test_an_installed_package_needs_only_the_policy(command, monkeypatch):
    assert command("tools", "call", "price", '{"item": "茶", "count": 2}') == (
        0,
        '{"item": "茶", "total": 6}\n',
        "",
    )
    status, out, _ = command("tools", "call", "price", '{"count": "x"}', "--json")
    assert (status, list(json.loads(out))) == (1, ["tool", "ok", "result", "error", "timestamp", "duration"])
    monkeypatch.delenv("FUMEHOOD_POLICY")
    status, _, err = command("tools", "call", "price", '{"item": "tea"}')
    assert status == 1
    assert "tools.allow is not set" in err


def test_listing(command):
    out = command("tools", "list")[1]
    assert "order(item: str) -> str\n    Buy an item.\n    [package acme-shop; needs approval; direct]" in out

    def listed(*options):
        return json.loads(command("tools", "list", "--role", "guest", *options)[1])["tools"]

    assert [each["function"]["name"] for each in listed("--format", "chat")] == ["price"]
    assert [each["name"] for each in listed("--format", "responses")] == ["price"]
    allowed = {each["name"]: each["allowed"] for each in listed("--all", "--json")}
    assert (allowed["price"], allowed["order"]) == (True, False)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["tools", "call"], 2, "Name the tool"),
        (["tools", "call", "price", "{item: 1}"], 2, "not JSON"),
        (["tools", "call", "price", "[]"], 2, "JSON object"),
        (["tools", "list", "--role", "admin"], 2, "Its roles are guest"),
        (["tools", "call", "order", '{"item": "tea"}'], 1, "nobody is there to ask"),
        (["tools", "call", "run_code", '{"code": "1"}'], 1, "fumehood run"),
        (["calc", "1", "--role", "guest"], 1, "roles.guest.tools.deny"),
    ],
)
def test_refusals(command, words, status, message):
    done = command(*words)
    assert done[:2] == (status, "")
    assert message in done[2]


def test_a_denied_cell(command, make_policy):
    status, out, _ = command("run", "-c", "1", "--role", "guest", "--json")
    assert (status, json.loads(out)["status"]) == (1, "denied")


@pytest.mark.parametrize("path", ["sales.csv", "link.csv", "data/../sales.csv", "data"])
def test_files_are_denied_alike_in_the_library_and_here(command, workplace, path):
    (workplace / "link.csv").symlink_to("sales.csv")
    (workplace / "data").mkdir()
    (workplace / "data" / "sales-2025.csv").write_text("a\n")
    with pytest.raises(FileDeniedError, match=r"roles\.guest\.files\.deny") as denial:
        Sandbox(Policy.load("policy.toml"), role="guest", files=[path])
    assert command("run", "-c", "1", "-f", path, "--role", "guest") == (2, "", f"fumehood: {denial.value}\n")


def test_arguments_are_shown_whole_and_inert():
    shown = describe({"to": "a\x1b[8m\u202e\u200b王", "code": "x = 1\r\nAllow?"})
    assert shown == '  to: "a\\u001b[8m\\u202e\\u200b王"\n  code:\n    | x = 1\\r\n    | Allow?'


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_approval_at_a_terminal(terminal, model, make_policy):
    server = model(
        Reply(code="tools.order('tea')"),
        Reply(calls=[Call("order", {"item": "gold"})]),
        Reply(code="tools.order('a yacht')"),
        Reply(text="Still here."),
    )
    chat = terminal("chat")
    chat.expect("> ")
    chat.type("/tools\n")
    chat.expect("tools.price(item: str, count: int = 1)")
    chat.expect("> ")
    chat.type("Go shopping.\n")
    for item, keys in [("tea", "y\n"), ("gold", "\n"), ("a yacht", "\x03")]:
        chat.expect(f'item: "{item}"')
        chat.expect("[y/N] ")
        chat.type(keys)
    chat.expect("> ")
    chat.type("Are you there?\n")
    chat.expect("Still here.")
    chat.expect("> ")
    chat.type("/exit\n")
    assert chat.finish() == 0
    assert b'[tools.order {"item": "tea"}]' in chat.raw
    results = [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]
    for words, result in zip(["ordered tea", "was refused", "[cancelled]"], results, strict=True):
        assert words in result
