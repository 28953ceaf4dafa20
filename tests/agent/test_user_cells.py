"""The user runs cells of their own, and the model hears of them with the next question."""

import asyncio
import json
import threading
from contextlib import closing

import pytest

from chatting import FIGURE, audited
from conversing import ENDLESS
from fumehood import ModelError, UsageError
from fumehood.agent.budget import Budget
from fumehood.agent.conversation import ActiveConversation
from fumehood.models.scripted import Reply
from support import eventually, load

SCHEMA = {"privacy": {"share": "schema"}}


def test_a_cell_is_a_turn_with_its_files_and_the_model_learns_of_it_once(chat):
    with chat.open() as agent:
        chat.ask("rate = 2")
        result = agent.run(
            f"rate = 3\nopen('rate.txt', 'w').write('3')\n{FIGURE.format('mine')}\nprint(rate * 1539)"
        )
        assert (result.stdout, len(chat.model.requests)) == ("4617\n", 2)
        answer = chat.ask(answer="It is 4,617.", question="So?")
        told = chat.model.last_question
        assert "rate = 3" in told and "4617" in told and told.endswith("So?")
        chat.ask()
        assert chat.model.last_question == "Go on."
    turn = load().turns[1]
    assert (turn.author, turn.question, turn.answer, turn.messages) == ("user", "", None, ())
    assert [file.name for file in turn.files] == ["rate.txt", "figure-1.svg"]
    assert (answer.unsupported, answer.files) == ([], [])
    assert load().turns[2].answer.claims[0].source == turn.cells[0].id
    assert [record.get("author") for record in audited("cell")] == [None, "user"]


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_resume_keeps_the_cell_and_tells_of_it_and_of_new_files(chat, has_snapshot, command):
    with chat.open() as agent:
        agent.run("first = 1")
        chat.ask(answer="Hello.")
        agent.upload(b"city,n\nOslo,1\n", name="new.csv")
        agent.run("second = first + 41\nsecond")
    if not has_snapshot:
        chat.snapshot.unlink()
    printed, notes = chat.wake("print(second)")
    assert (printed, bool(notes)) == ("42", not has_snapshot)
    asked, answered, again = (each["content"] for each in chat.model.requests[-1]["messages"][1:4])
    assert "first = 1" in asked and answered == "Hello." and "cut off" not in again
    assert "second = first" in again and "first = 1" not in again
    assert "Newly attached: new.csv" in again and "city" in again
    replayed = command("replay", chat.id)
    assert replayed.status == 0 and "A cell that the user ran" in replayed.out


def test_a_cell_after_a_question_that_was_cut_off_keeps_the_messages_in_order(chat):
    with chat.open() as agent:
        chat.model.script.append(Reply(code=ENDLESS))
        with closing(agent.stream("Loop.")) as events:
            next(event for event in events if event.type == "stdout")
        agent.run("x = 1")
        chat.ask()
        roles = [each["role"] for each in chat.model.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [len(turn.messages) for turn in load().turns] == [4, 0, 2]


@pytest.mark.parametrize("resumes", [False, True])
def test_with_values_withheld_the_model_gets_only_the_shape_of_the_code(chat, sales, resumes):
    code = (
        "# Ada earns most\nbig = df[(df['region'] == '华东') & (df.amount > 4617) | (df.amount > 77)]\n"
        "open('Ada.txt', 'w').write(f'Ada {len(big)}')\nimport random\nprint(random.random(), 30 * 30)"
    )
    with chat.open(SCHEMA, files=[sales]) as agent:
        chat.ask("df = load_table('sales.csv')\nlimit = 77")
        assert agent.run(code).stdout.endswith(" 900\n")
        agent.run("%time secret = 'Ada'")
        if not resumes:
            chat.ask()
    if resumes:
        chat.snapshot.unlink()
        assert "gave another output" in chat.wake("pass", SCHEMA)[1]
    told = chat.model.last_question
    assert "df['region'] == '…'" in told and "df.amount > ..." in told and "df.amount > 77" in told
    sent = json.dumps([each["messages"][1:] for each in chat.model.requests], ensure_ascii=False)
    assert not [value for value in ("Ada", "华东", "4617", " 900") if value in sent]


def test_redaction_covers_the_code_and_its_output(chat):
    with chat.open({"privacy": {"redact": [r"ID-\d+"]}}) as agent:
        assert agent.run("who = 'ID-123'\nprint(who + '4')").stdout == "ID-1234\n"
        chat.ask()
    assert "who = " in chat.model.last_question and "ID-123" not in json.dumps(chat.model.requests)


def test_a_cell_from_before_a_stricter_policy_stays_hidden(chat):
    with chat.open() as agent:
        agent.run("salary = 4617\nsalary")
    printed, notes = chat.wake("print(salary)", SCHEMA)
    assert printed == "4617" and "A cell of your own is kept from the model" in notes
    assert "hides a cell that the user ran" in chat.model.last_question
    assert "4617" not in chat.model.last_question


def test_many_long_cells_fit_a_small_window(chat):
    with chat.open({"model": {"context_window": 4096}}) as agent:
        for number in range(6):
            agent.run(f"cell_{number} = '{'word ' * 2000}'\nprint(cell_{number})")
        chat.ask()
    told = chat.model.last_question
    assert len(told) < 2200 and "cell_5" in told and "The first 4 of the user's cells are left out" in told


def test_a_cell_needs_the_same_approval(chat):
    asked = []
    with chat.open(
        {"tools": {"require_approval": ["run_code"]}}, approve=lambda each: bool(asked.append(each.origin))
    ):
        assert chat.agent.run("1").status == "denied"
    assert asked == ["user"] and not audited("cell")


def test_a_recorded_call_is_not_made_again(chat):
    calls = []

    def charge(amount: int) -> str:
        """Charge the customer."""
        calls.append(amount)
        return "paid"

    allowed = {"tools": {"allow": ["charge"]}}
    with chat.open(allowed, tools=[charge]) as agent:
        agent.run("receipt = tools.charge(5)")
    chat.snapshot.unlink()
    assert (chat.wake("print(receipt)", allowed, tools=[charge])[0], calls) == ("paid", [5])


def test_a_stop_says_who_stopped_it(chat):
    def interrupt_once_running():
        eventually(lambda: len(audited("cell")) == 2)
        agent.interrupt()

    with chat.open() as agent:
        agent.run("kept = 1")
        (thread := threading.Thread(target=interrupt_once_running)).start()
        assert agent.run(ENDLESS).status == "cancelled"
        thread.join()
        chat.cancel("pass")
        assert asyncio.run(agent.arun("kept")).text == "1"
    assert [turn.stopped_by for turn in load().turns] == [None, "user", "user", None]
    assert load().turns[2].answer.stopped_by == "user"


def test_cells_and_edits_need_no_model(make_policy):
    policy = make_policy()
    with ActiveConversation(policy, record=True, needs_model=False) as conversation:
        conversation.start()

        def run(code, **edit):
            return list(conversation.run(code, Budget(policy.agent), None, **edit))

        for code, edit in [(" ", {}), (None, {}), ("#" * 5 * 2**20, {}), ("1", {"edits": 1})]:
            with pytest.raises(UsageError):
                run(code, **edit)
        assert not conversation.is_stored
        run("x = 1")
        assert run("x + 1", edits=1)[-1].result.text == "2"
        with pytest.raises(ModelError, match="No model is configured"):
            next(conversation.ask("Why?", Budget(policy.agent), None))
    assert [turn.edits for turn in load().turns] == [None, 1]
