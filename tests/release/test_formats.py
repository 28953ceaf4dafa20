"""What the first release stored, every later one must open whole. Never make a sample again: add one.

The samples of a conversation, the audit log, the index, keys and token counts are opened beside their parts'
other tests.
"""

import hashlib
import json
import shutil
from pathlib import Path

from conversing import Model
from fumehood import Chain, Policy, Sandbox
from fumehood.cli import main
from fumehood.models import traits
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.models.settings import resolve_endpoint
from fumehood_sandbox import paths
from support import ok, rewrite_snapshot

HERE = Path(__file__).parent
SAMPLES = HERE / "version-1"


def expected(name):
    return json.loads((SAMPLES / f"{name}.expected.json").read_text("utf-8"))


def cut_to(old, new):
    """`new` without the fields that later releases have added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: cut_to(old[name], new[name]) for name in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def copy(name, destination):
    # With a new time of change, or the server's retention would delete it.
    return shutil.copytree(SAMPLES / name, destination, copy_function=shutil.copyfile)


def test_no_sample_has_changed():
    for line in (HERE / "samples.sha256").read_text("utf-8").splitlines():
        digest, name = line.split()
        assert hashlib.sha256((HERE.parent / name).read_bytes()).hexdigest() == digest, f"Restore {name}"


def test_a_policy_means_what_it_did(monkeypatch):
    monkeypatch.setenv("SAMPLE_SECRET", "sample-secret")
    policy, old = Policy.load(SAMPLES / "policy.toml"), expected("policy")
    assert cut_to(old, policy.model_dump(mode="json")) == old
    guest = policy.for_role("guest")
    assert (guest.limits.memory, list(guest.databases)) == (2**30, ["shop"])
    assert guest.ruling_on_tool("sql_query").allowed and not guest.ruling_on_tool("sql_execute").allowed


def test_a_saved_endpoint_is_used():
    shutil.copy(SAMPLES / "settings.toml", paths.home())
    endpoint = resolve_endpoint(Policy())
    assert (endpoint.model, endpoint.base_url) == ("qwen-plus", "https://models.example.com/v1")
    assert (endpoint.api_key, endpoint.api) == ("sample-secret", "fenced")


def test_a_saved_window_and_what_was_learnt_are_used(monkeypatch):
    shutil.copy(SAMPLES / "settings-window.toml", paths.home() / "settings.toml")
    shutil.copy(SAMPLES / "endpoints.json", paths.home())
    monkeypatch.setattr(traits.time, "time", lambda: 0)
    learnt = traits.load(endpoint := resolve_endpoint(Policy()))
    assert (endpoint.context_window, learnt.context_window, learnt.refused) == (8192, 4096, ("tool_choice",))
    assert learnt.guesses and learnt.needs_fences and learnt.takes_grammar


def test_the_built_in_model_stays_saved():
    shutil.copy(SAMPLES / "settings-local.toml", paths.home() / "settings.toml")
    assert resolve_endpoint(Policy()).is_local


def test_a_chain_runs(make_policy):
    outcome = Chain.load(SAMPLES / "chain.toml").run({"price": 9.5}, policy=make_policy())
    assert [step.outcome for step in outcome.steps.values()] == ["ok", "error", "skipped", "ok"]
    assert outcome.result["stdout"] == "合计: 28.50\n"


def test_an_evaluation_is_scored_without_asking_again(tmp_path, capsys):
    folder = copy("evaluation", tmp_path / "set")
    with ScriptedServer([]) as model:
        options = ["--model", "tiny", "--base-url", model.base_url, "--results", f"{folder}/results.jsonl"]
        assert main(["eval", str(folder), "--json", *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["accuracy"], report["parts_right"], report["with_unsupported"]) == (0.5, 2, 1)
    stored = list(map(json.loads, (SAMPLES / "evaluation/results.jsonl").read_text().splitlines()[1:]))
    assert cut_to(stored, report["outcomes"]) == stored and model.requests == []


def test_an_evaluation_with_answers_in_its_questions_is_scored_without_asking_again(tmp_path, capsys):
    folder = copy("evaluation-answers", tmp_path / "set")
    with ScriptedServer([]) as model:
        options = ["--model", "tiny", "--base-url", model.base_url, "--results", f"{folder}/results.jsonl"]
        assert main(["eval", str(folder), "--json", *options]) == 0
    outcomes = json.loads(capsys.readouterr().out)["outcomes"]
    assert [each["verdict"] for each in outcomes] == ["right", "wrong"] and model.requests == []
    assert "@answer[205]" in (folder / outcomes[0]["transcript"]).read_text("utf-8")


def test_a_servers_conversation_is_shown_and_goes_on(make_server):
    old = expected("conversation")
    del old["updated"]
    path = f"/v1/conversations/{old['id']}"
    with Model() as model:
        server = make_server(model=model.section, roles={"analyst": {}}, server={"warm_sandboxes": 0})
        copy("conversations", server.home / "conversations")
        with server:
            owner = server.client("王芳", "analyst")
            assert cut_to(old, owner.get(path).json()) == old
            assert owner.get(f"{path}/files/total.txt").text == "205"
            assert "总额是多少？" in owner.get(f"{path}/export").text
            model.script += [Reply(code="print(total, open('note.txt').read())"), Reply(text="Still 205.")]
            assert owner.post(f"{path}/ask", json={"question": "And now?"}).json()["unsupported"] == []
    told = [message["content"] for message in model.requests[-1]["messages"]]
    assert "The total is 205, and a fifth is 41." in told and told[-1] == "205 later"


def test_a_snapshot_opens_whole(make_policy, tmp_path):
    with Sandbox(make_policy()) as box:
        python = ok(box, "import platform; print(platform.python_version(), end='')").stdout
    # Its variables are plain values, which need none of the libraries that it was made with.
    sample = rewrite_snapshot(SAMPLES / "state.snapshot", tmp_path / "sample", python=python, libraries={})
    with Sandbox(make_policy(), snapshot=sample, caller="王芳") as box:
        result = ok(box, "totals, same is totals, random.random() == random.Random(7).random()")
        assert result.text == "({'华东': 205}, True, True)" and "rows" in result.notes[0]
        assert (box.download("total.txt"), box.download("销量.csv").decode()) == (
            b"205",
            "地区,销量\n华东,205\n",
        )


def test_a_project_opens_whole_and_goes_on(make_server):
    """The times by which its runs, drafts and schedules would expire or come due are in the year 2999."""
    old, project = json.loads((SAMPLES / "projects/expected.json").read_text("utf-8")), "/v1/projects/财务"
    roles = {"analyst": {"files": {"deny": ["**/salaries*"]}}}
    server = make_server(roles=roles, server={"warm_sandboxes": 0})
    copy("projects/home", server.home)
    key = server.key("王芳", "analyst")  # Before the start, since her schedules need it.
    with server:
        owner, viewer = server.client(), server.client("bob", "analyst")
        owner.headers["Authorization"] = f"Bearer {key}"
        for path, reply in old.items():
            assert cut_to(reply, owner.get(path).json()) == reply, path
        runs = f"{project}/analyses/monthly/runs"
        assert "North,1200.0" in viewer.get(f"{runs}/{old[runs]['runs'][0]['id']}/files/regions.csv").text
        again = viewer.post(runs, json={"parameters": {"month": "2025-11"}}).json()
        assert (again["figures"]["revenue"], again["changes"]["since"]) == (
            1250.5,
            old[runs]["runs"][0]["id"],
        )
        (shared,) = viewer.get("/v1/shared").json()["conversations"]
        copied = viewer.post(f"/v1/conversations/{shared['id']}/branch").json()["id"]
        assert viewer.post(f"/v1/conversations/{copied}/run", json={"code": "len(df)"}).json()["text"] == "4"


def test_a_file_and_a_container_of_openais_protocol_open(make_server):
    """The time at which the file would expire is in the year 2999."""
    server, content = make_server(server={"warm_sandboxes": 0}), "地区,金额\n华东,1\n".encode()
    copy("openai", server.home)
    with server:
        client = server.client("ann")

        def only(path):
            (item,) = client.get(f"/openai/v1/{path}").json()["data"]
            return item, f"{path}/{item['id']}"

        file, file_path = only("files")
        container, container_path = only("containers")
        inside, inside_path = only(f"{container_path}/files")
        assert (file["filename"], container["name"]) == ("销售.csv", "sample")
        assert (inside["path"], inside["source"]) == ("/mnt/data/销售.csv", "user")
        for path in (file_path, inside_path):
            assert client.get(f"/openai/v1/{path}/content").content == content


def test_exported_notes_are_imported(capsys):
    for words in (
        ["new", "copy"],
        ["import", "copy", str(SAMPLES / "projects/notes")],
        ["show", "copy", "--json"],
    ):
        assert main(["project", *words]) == 0
    notes = json.loads(capsys.readouterr().out.splitlines()[-1])["notes"]
    old = json.loads((SAMPLES / "projects/expected.json").read_text("utf-8"))["/v1/projects/财务/notes"][
        "notes"
    ]
    assert [(each["title"], each["kind"], each["text"]) for each in notes] == [
        (each["title"], each["kind"], each["text"]) for each in old
    ]
