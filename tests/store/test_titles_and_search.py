from contextlib import closing

import pytest

from fumehood import UsageError
from fumehood.store import ConversationStore


@pytest.fixture
def store():
    return ConversationStore()


def write(store, question, *lines):
    with closing(store.writer()) as writer:
        writer.create("ann")
        writer.add("question", question=question)
        for kind, fields in lines:
            writer.add(kind, **fields)
    return writer.id


def test_a_conversation_is_renamed_while_it_is_held(store):
    id = write(store, "What is\nthe total?")
    known = store.info(id)
    with store.locked(id):
        assert store.rename(id, " 月度\n\x1b[31m review\ud800 ") == "月度 [31m review?"
    renamed = store.info(id, known)
    assert renamed.title == store.load(id).title == store.summary(id).title == "月度 [31m review?"
    assert renamed.updated == known.updated and store.info(id, renamed) is renamed
    store.rename(id, "")
    assert store.info(id, renamed).title == "What is the total?"
    for title in ("x" * 201, None):
        with pytest.raises(UsageError, match="at most 200"):
            store.rename(id, title)
    store.delete(id)
    with pytest.raises(UsageError, match="no conversation"):
        store.rename(id, "Gone")


def test_a_search_covers_titles_questions_answers_and_file_names(store):
    sales = write(
        store,
        "华东地区的销售额？",
        ("input", {"name": "Straße.xlsx"}),
        ("input", {"name": "withdrawn.csv"}),
        ("removal", {"name": "withdrawn.csv"}),
        ("cell", {"code": "hidden = 1"}),
        ("answer", {"text": 'It grew by 5% in "Q3".', "files": [{"name": "deck.pptx"}]}),
    )
    other = write(store, "Any growth in Q3?")
    store.rename(other, "Board pack")
    for text in ("销售", "STRASSE", "ＤＥＣＫ grew", '5% "q3"'):
        assert store.search(text) == [sales]
    assert store.search("board growth") == [other]
    assert store.search("q3", [other, sales, "0" * 12]) == [other, sales]
    for text in ("hidden", "withdrawn", "grew board", ".*", "kind"):
        assert store.search(text) == []

    with (store.load(other).folder / "record.jsonl").open("a") as record:
        record.write('{"kind": "answer", damaged\n{"kind": "question", "question": "Later"}\n')
    assert store.search("later") == [other]
