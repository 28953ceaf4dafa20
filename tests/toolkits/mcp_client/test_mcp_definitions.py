"""The policy's section, and how a server's names and schemas are read. No server runs here."""

import json
import socket

import pytest
from mcp import types

from fumehood import Policy, PolicyError, ToolError
from fumehood.policy import usable_mcp_servers
from fumehood.toolkits.mcp_client.listing import read_listing, result_value, tool_names
from fumehood.toolkits.mcp_client.schemas import parameter_names
from fumehood.tools import registry
from fumehood.tools.definition import ToolDefinitionError

URL = "https://crm.invalid/mcp"


def definition(properties, **more):
    listed = types.Tool(name="t", input_schema={"type": "object", "properties": properties, **more})
    listing = read_listing("crm", [listed], None, str)
    assert not listing.problems
    return listing.definitions["crm_t"]


def faults(tool, **arguments):
    with pytest.raises(ToolError) as raised:
        tool.bind(arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("servers", "problem"),
    [
        ({"crm": {}}, "mcp.crm: set either command"),
        ({"crm": {"command": "x", "url": URL}}, "set either command"),
        ({"crm": {"url": URL, "env": {"A": "hunter22"}}}, "belong to command"),
        ({"crm": {"command": "x", "headers": {"A": "hunter22"}}}, "belong to url"),
        ({"crm": {"url": "ftp://me:hunter22@host"}}, "mcp.crm.url: write an address"),
        ({"crm": {"url": URL, "headers": {"A": "hunter22\r\nB: c"}}}, "no line break"),
        ({"crm": {"url": URL, "headers": {"Bearer hunter22": "x"}}}, "header that can be set"),
        ({"crm": {"command": "x", "arg": []}}, "did you mean mcp.crm.args?"),
        ({"my-crm": {"command": "x"}}, "cannot begin the names of tools"),
        ({"crm": {"command": "x"}, "CRM_admin": {"command": "x"}}, "could not be told from"),
    ],
)
def test_a_faulty_section_is_named_without_its_values(servers, problem):
    with pytest.raises(PolicyError) as raised:
        Policy(mcp=servers)
    assert problem in str(raised.value) and "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "section",
    [
        'command = "x"\nenv.ANYTHING = "SECRET"',
        'command = "x"\nenv.DSN = "postgresql://me:SECRET@db/shop"',
        'command = "x"\nargs = ["postgresql://me:SECRET@db/shop"]',
        'command = "x"\nargs = ["--api-key", "SECRET"]',
        'command = "x"\nargs = ["--token=SECRET"]',
        'command = "x"\nargs = ["--header", "Authorization: Bearer SECRET"]',
        f'url = "{URL}"\nheaders.X-Anything = "Bearer SECRET"',
        f'url = "{URL}?api_key=SECRET"',
        f'url = "{URL}/${{MCP_TEST_KEY}}"',
    ],
)
def test_secrets_are_found_and_kept_out_of_the_fingerprint(section, tmp_path, monkeypatch):
    fingerprints = set()
    for secret in ("hunter22", "swordfish"):
        monkeypatch.setenv("MCP_TEST_KEY", secret)
        (tmp_path / "policy.toml").write_text(f"[mcp.crm]\n{section.replace('SECRET', secret)}")
        policy = Policy.load(tmp_path / "policy.toml")
        assert secret in policy.secrets() and secret not in repr(policy)
        fingerprints.add(policy.fingerprint)
    assert len(fingerprints) == 1


def test_the_rest_of_the_section_counts_toward_the_fingerprint():
    policies = [Policy(mcp={"crm": {"command": "x", "args": [folder]}}) for folder in ("/data/a", "/data/b")]
    assert policies[0].fingerprint != policies[1].fingerprint and not policies[0].secrets()
    assert Policy(mcp={}).fingerprint == Policy().fingerprint


@pytest.mark.parametrize(
    ("tools", "role", "is_usable"),
    [
        *(({"allow": [each]}, {}, True) for each in ("*", "CRM_add", "c?m_*", "*_add", "[bc]rm_[a-z]*")),
        *(({"allow": [each]}, {}, False) for each in ("crm", "crmx_*", "sql_*")),
        ({}, {"allow": ["crm_*"]}, False),
        ({"allow": ["*"], "deny": ["crm_a*", "*_delete"]}, {}, True),
        ({"allow": ["*"]}, {"deny": ["crm_*"]}, False),
        ({"allow": ["*"]}, {"allow": ["sql_*"]}, False),
    ],
)
def test_which_servers_a_policy_may_use(tools, role, is_usable):
    policy = Policy(mcp={"crm": {"url": URL}}, tools=tools, roles={"r": {"tools": role}})
    assert usable_mcp_servers(policy.for_role("r")) == ["crm"] * is_usable


def test_without_the_sdk_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)
    servers = {"crm": {"command": "absent-program"}}
    assert "calculate" in registry.Registry.load(Policy(mcp=servers))
    with pytest.raises(ToolDefinitionError, match=r"mcp\.crm: .*fumehood\[mcp\]"):
        registry.Registry.load(Policy(mcp=servers, tools={"allow": ["crm_*"]}))


def test_names_are_valid_distinct_and_independent_of_the_order():
    given = ["get-user", "get_user", "Get_User", "a.b/c", "listAll", "查询", "删除", "x" * 99, "x" * 98, ""]
    names = tool_names("crm", given)
    assert names == tool_names("crm", given[::-1])
    assert [names[each] for each in ("get_user", "a.b/c", "listAll")] == [
        "crm_get_user",
        "crm_a_b_c",
        "crm_listAll",
    ]
    assert len({name.lower() for name in names.values()}) == len(given)
    assert all(name.isidentifier() and name.isascii() and len(name) <= 64 for name in names.values())
    assert list(parameter_names(["a-b", "a_b", "class", "2nd", "", "城市", "$top"]).values()) == [
        *("a_b_", "a_b", "class_", "_2nd", "_", "城市", "_top")
    ]


def test_arguments_are_converted_and_every_problem_is_named():
    place = {"properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}
    properties = {
        "max-rows": {"type": "integer", "maximum": 10, "description": "How many."},
        "place": {"$ref": "#/definitions/Place"},
        "mode": {"enum": ["a", "b"], "default": "a"},
        "tags": {"type": "array"},
    }
    tool = definition(properties, required=["max-rows"], definitions={"Place": place})
    assert tool.signature == (
        "crm_t(max_rows: int, place: {'city': str} = ..., "
        "mode: Literal['a', 'b'] = 'a', tags: list = ...) -> Any"
    )
    assert "max_rows: How many. (at most 10)" in tool.stub().doc
    assert tool.bind({"max_rows": "5", "place": '{"city": "杭州"}'}) == {
        "max_rows": 5,
        "place": {"city": "杭州"},
    }
    said = faults(tool, max_row=1, place={"town": "x"}, mode="c" * 99)
    for fault in (
        "did you mean max_rows?",
        "max_rows is missing",
        "place.city is missing",
        "place.town is unknown",
    ):
        assert fault in said
    assert "c" * 20 not in said and "maximum 10" in faults(tool, max_rows=11)
    assert "max_rows must be of type" in faults(tool, max_rows=True)
    assert tool.arguments.read({"mode": "b"}, later={"max_rows"})[1] == []


def test_a_remote_ref_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        tool = definition({"x": {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"}})
        assert "$ref that leads outside" in faults(tool, x=1) and tool.bind({}) == {}
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_slow_pattern_cannot_hang_the_process():
    tool = definition({"slow": {"pattern": "^(a|aa)+$"}, "word": {"pattern": r"^\p{L}+$"}})
    assert tool.bind({"word": "杭州"}) and "must satisfy pattern" in faults(tool, word="1")
    assert "takes too long" in faults(tool, slow="a" * 80 + "!")


def test_a_recursive_schema_is_simplified_to_a_bounded_size_and_is_still_checked():
    shared = {
        f"d{at}": {
            "properties": {key: {"$ref": f"#/$defs/d{(at + 1) % 20}"} for key in "abcdef"},
            "type": "object",
        }
        for at in range(20)
    }
    tool = definition({"x": {"$ref": "#/$defs/d0"}, "y": {"type": "integer"}}, **{"$defs": shared})
    assert len(json.dumps(tool.for_chat())) < 60_000
    assert "x.f.f must be of type" in faults(tool, x={"f": {"f": 1}}) and faults(tool, y="many")


def test_resources_and_mixed_results():
    text = types.TextResourceContents(uri="crm://a", text="t", mime_type="text/plain")
    blocks = [types.TextContent(text="{}"), types.EmbeddedResource(resource=text)]
    result = types.CallToolResult(content=blocks, structured_content={"result": 0})
    held = {"type": "resource", "mime_type": "text/plain", "uri": "crm://a", "text": "t"}
    assert result_value(result, is_wrapped=True) == [0, held]
    assert result_value(result, is_wrapped=False) == [{"result": 0}, held]
