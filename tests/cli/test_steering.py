"""Checking, own cells, branches and titles, from the command line."""

import json
import time
from pathlib import Path

import pytest

from fumehood.models.scripted import Reply

pytestmark = pytest.mark.usefixtures("make_policy")

FIRST = [Reply(code="print(load_table('sales.csv').revenue.sum())"), Reply(text="The total revenue is 465.")]
SAME = [Reply(code="print(sum(load_table('sales.csv').revenue))"), Reply(text="Revenue comes to 465.")]
OTHER = [Reply(code="print(load_table('sales.csv').revenue.max())"), Reply(text="Revenue is 345.")]
WHY = Reply(text="The second takes the \x1b[2Jlargest row.")
ASK = ("ask", "What is the total revenue?", "sales.csv", "--check")


def test_a_disagreement_goes_with_the_answer_and_into_the_history(fumehood, model):
    model(*FIRST, *OTHER, WHY)
    done = fumehood(*ASK)
    verdict = (
        "\nA second attempt disagrees.\n  differs  revenue: 465, but 345 the second time\n"
        "The second takes the \\x1b[2Jlargest row.\n"
    )
    assert (done.returncode, done.stdout) == (4, f"The total revenue is 465.\n{verdict}")
    assert "revenue.max()" in done.stderr and "Revenue is 345." in done.stderr
    assert verdict in fumehood("history", "show").stdout
    assert json.loads(fumehood("history", "show", "--json").stdout)["turns"][0]["check"]["agrees"] is False


@pytest.mark.parametrize(
    ("second", "status", "agrees"), [(SAME, 0, True), ([SAME[0], Reply(text="I cannot tell.")], 5, None)]
)
def test_json_holds_the_check(fumehood, model, second, status, agrees):
    model(*FIRST, *second)
    done = fumehood(*ASK, "--json")
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["check"]["agrees"]) == (status, agrees)
    assert (printed["text"], printed["check"]["answer"]) == (FIRST[1].text, second[1].text)


def test_the_answer_outlasts_a_check_that_fails(fumehood, model):
    model(*FIRST, Reply(status=400, error="Not now."))
    done = fumehood(*ASK, "--json")
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["text"], printed["check"]) == (3, FIRST[1].text, None)
    assert "Not now" in done.stderr and "Traceback" not in done.stderr


def test_a_chat_runs_cells_checks_and_is_renamed(fumehood, model):
    server = model(*FIRST, *OTHER, WHY)
    cell = ["/run", "for n in (1, 2):", "    rate = n", "", "open('rate.txt', 'w').write(str(rate))", "/end"]
    lines = ["/check", "/rename Early", "/suggest", *cell, "/run rate * 21", "What is the total revenue?"]
    done = fumehood(
        "chat",
        "sales.csv",
        "--out",
        "out",
        stdin="\n".join([*lines, "/rename 三月 review", "/turns", "/check"]),
    )
    assert done.returncode == 4
    assert "no answer to check" in done.stderr and "Only a stored conversation" in done.stderr
    for part in ("highest total revenue?\n", "\n42\n", "  2  /run rate * 21\n  3  What is", "disagrees"):
        assert part in done.stdout
    assert Path("out/rate.txt").read_text() == "2"
    assert "rate * 21" in json.dumps(server.requests[0])

    shown = fumehood("history", "show").stdout
    assert shown.startswith("三月 review\n") and "(A cell that the user ran)" in shown
    assert "without an answer" not in shown
    assert "三月 review" in fumehood("history").stdout
    assert fumehood("replay").returncode == 0


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_chat_retries_and_branches_with_the_variables_as_they_were(fumehood, model, is_stored):
    Path("policy.toml").write_text(f"[agent]\nstore = {str(is_stored).lower()}\n")
    server = model(
        Reply(code="x += 10"), Reply(text="Added."), Reply(code="x *= 7"), Reply(text="Multiplied.")
    )
    lines = [
        "/retry",
        "/run x = 3",
        "Add ten.",
        "/retry Multiply it.",
        "/run x",
        "/branch 9",
        "/branch 1",
        "/run x",
    ]
    done = fumehood("chat", "--policy", "policy.toml", stdin="\n".join(lines))
    assert (done.returncode, done.stdout) == (0, "Added.\nMultiplied.\n21\n3\n"), done.stderr
    assert "no question to ask again" in done.stderr and "from 1 to 3" in done.stderr
    assert "Add ten" not in json.dumps(server.requests[-1])
    assert json.loads(fumehood("history", "--json").stdout)["total"] == 3 * is_stored
    assert ("Branched from" in fumehood("history", "show").stdout) == is_stored


def test_ctrl_c_drops_a_cell_that_is_being_typed(terminal, model):
    model()
    chat = terminal("chat")
    for prompt, keys in (("> ", "/run\n"), ("... ", "x = 1\n"), ("... ", "")):
        chat.expect(prompt)
        chat.type(keys)
    time.sleep(1)  # Python misses a signal that comes between readline's prompt and its wait.
    chat.type("\x03")
    chat.expect("cancelled")
    chat.expect("> ")
    chat.type("/turns\n")
    chat.expect("No turns yet")
    chat.type("/exit\n")
    assert chat.finish() == 0


def test_the_history_is_searched_and_renamed(fumehood, refusal, model):
    model(Reply(text="Penguins live there."), Reply(text="Camels do."))
    fumehood("chat", stdin="Who lives in Antarctica?\n")
    fumehood("chat", stdin="Who lives in the Sahara?\n")
    [found] = json.loads(fumehood("history", "search", "PENGUINS", "who", "--json").stdout)["conversations"]
    assert found["questions"] == ["Who lives in Antarctica?"]
    assert fumehood("history", "rename", found["id"][:6], "Cold", "places").stdout.endswith(": Cold places\n")
    assert "Cold places" in fumehood("history", "search", "cold").stdout
    assert "no title now" in fumehood("history", "rename", found["id"], "").stdout
    assert "No conversation has" in fumehood("history", "search", "cold").stderr
    assert "Give the words" in refusal(2, "history", "search")
    assert "an id and a title" in refusal(2, "history", "rename", "last")
    assert "200 characters" in refusal(2, "history", "rename", "last", "x" * 201)
