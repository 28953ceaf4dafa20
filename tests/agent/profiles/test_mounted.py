"""What a model is told of datasets."""

from fumehood.models.scripted import Reply
from profiled import write


def test_a_model_is_told_the_columns_once_and_no_value_that_is_private(start, tmp_path):
    parts = {f"visits/patient=Ann{n}/part-0.csv": "ward,days\nOncology,3\n" for n in range(2)}
    data = write(tmp_path / "data", parts | {"pay.csv": "salary\n1\n"})
    for path in (data, *data.rglob("*")):
        path.chmod(0o755)
    sections = {
        "datasets": {"care": {"path": str(data)}},
        "files": {"deny": ["pay.*"]},
        "privacy": {"share": "schema"},
    }
    agent, server = start(*[Reply(text="Yes.")] * 4, sections=sections)
    agent.ask("Hello?")
    agent.ask("Again?")
    sent = "\n".join(str(message["content"]) for message in server.requests[-1]["messages"])
    assert sent.count("'/mnt/datasets/care/visits/patient=*/part-[0-9]*.csv': 'ward' str, 'days' int64") == 1
    assert not [word for word in ("Ann0", "Oncology", "salary") if word in sent]
