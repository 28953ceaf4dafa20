import pytest

from fumehood import FileError, UsageError
from fumehood.evaluation import questions, scoring
from fumehood.evaluation.results import QuestionOutcome, ResultsFile

RUN = {"model": "tiny", "questions": "abc", "policy": "def"}


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))


def test_a_set_is_the_same_however_it_is_saved(quiz):
    before = questions.load(str(quiz)).fingerprint()
    file = quiz / "questions.jsonl"
    text = file.read_text("utf-8").replace('"id": 1', '"ID": "1"').replace("\n", "\r\n\r\n")
    file.write_bytes(text.encode("utf-8-sig"))
    assert questions.load(str(file)).fingerprint() == before
    edit(quiz / "tables/sales.csv", "120", "121")
    assert questions.load(str(file)).fingerprint() != before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("questions", '{"id": 2', '"id": 2', "Line 2 .* not a JSON object"),
        ("questions", '"id": 2', '"id": 1', "Line 2 .* used twice"),
        ("questions", '"id": 3', '"id": 4', "no label for the id 4"),
        ("questions", '"format"', '"shape"', 'needs text for "format"'),
        ("questions", "sales.csv", "gone.csv", "not a file in .*--tables"),
        ("questions", "sales.csv", "../labels.jsonl", "not a file in"),
        ("labels", '[["total", "205"]]', '["total", "205"]', "list of pairs"),
        ("labels", '"total"', '"the total"', "no answer can be named"),
    ],
)
def test_an_invalid_set_is_refused(quiz, name, old, new, message):
    edit(quiz / f"{name}.jsonl", old, new)
    with pytest.raises(FileError, match=message):
        questions.load(str(quiz))


def test_the_labels_cannot_be_a_table(quiz):
    edit(quiz / "questions.jsonl", "sales.csv", "labels.jsonl")
    with pytest.raises(FileError, match="file of labels"):
        questions.load(str(quiz), tables=str(quiz))


@pytest.mark.parametrize(
    ("answer", "label", "is_right"),
    [
        ("**@x[ 1.50 ]**", "1.5", True),
        ("@x[1.5000001]", "1.5", True),
        ("@x[1.50001]", "1.5", False),
        ("@x[1] or rather @x[2]", "1", False),
        ("@x[no]", "No", False),
        ("@x[[1, 2]]", "[1, 2]", True),
        ("@x[[]]", "[", True),
        ("@y[1] x is 1", "1", False),
    ],
)
def test_scoring(answer, label, is_right):
    assert scoring.score(scoring.values_in(answer), {"x": label}) == {"x": is_right}


def test_results_survive_a_kill_at_any_byte(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path = tmp_path / "results.jsonl"
    with ResultsFile(path, **RUN) as results:
        for id in "ab":
            results.add(QuestionOutcome(id=id, parts={"x": True}), "")
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        with ResultsFile(path, **RUN) as results:
            results.add(QuestionOutcome(id="c", parts={}), "")
        with ResultsFile(path, **RUN) as results:
            assert list(results.outcomes) == [*"ab"[: max(whole[:size].count(b"\n") - 1, 0)], "c"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tiny"', '"huge"', "model huge, not tiny"),
        ('"abc"', '"xyz"', "another set of questions"),
        ('"version": 1', '"version": 2', "another version"),
        ('{"format"', "region,amount", "not a file of results"),
        ('"parts"', '"pants"', "Line 2 .* damaged"),
    ],
)
def test_other_results_are_refused_and_kept(tmp_path, old, new, message):
    path = tmp_path / "results.jsonl"
    with ResultsFile(path, **RUN) as results:
        results.add(QuestionOutcome(id="a", parts={}), "")
        with pytest.raises(UsageError, match="Another run"):
            ResultsFile(path, **RUN)
    edit(path, old, new)
    before = path.read_bytes()
    with pytest.raises(UsageError, match=message):
        ResultsFile(path, **RUN)
    assert path.read_bytes() == before
