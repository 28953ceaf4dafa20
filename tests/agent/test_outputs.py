import base64
import json

import pytest

from fumehood import FileError
from fumehood.models.scripted import Reply
from fumehood.session.figures import unsaved_figures
from fumehood_sandbox.result import File, Result

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\n"
DONE = Reply(text="Done.")


def names(files):
    return sorted(file.name for file in files)


def test_the_user_gets_each_chart_once(start):
    cells = [
        PLOT + "plt.show()",
        PLOT + "plt.savefig('sales.png', dpi=50, bbox_inches='tight')\nplt.show()",
        PLOT + "plt.savefig('hidden.png')\nplt.close()\nplt.bar([1], [2]);",
        "from IPython.display import Image\nImage('sales.png')",
        "open('figure-1.png', 'w').write('real')\nopen('figure-3.png', 'w').close()",
        "open('draft.txt', 'w').close()",
    ]
    linking = Reply(text="See [the chart](sandbox:/mnt/data/sales.png).")
    replies = [reply for cell in cells for reply in (Reply(code=cell), DONE)]
    replies[3] = linking
    replies.insert(-1, Reply(code="import os\nos.remove('draft.txt')"))
    agent, server = start(*replies)

    (unmentioned,) = agent.ask("Plot.").files
    picture = agent.download(unmentioned.name)
    assert unmentioned == File("figure-1.png", len(picture))
    assert picture.startswith(b"\x89PNG")

    answer = agent.ask("Save it.")
    assert (answer.text, names(answer.files)) == ("See [the chart](sales.png).", ["sales.png"])
    assert names(agent.ask("Two more.").files) == ["figure-2.png", "hidden.png"]
    assert names(agent.ask("Show the file.").files) == ["sales.png"]

    assert names(agent.ask("Take its name.").files) == ["figure-1.png", "figure-3.png"]
    assert (agent.download("figure-1.png"), agent.download("figure-4.png")) == (b"real", picture)
    agent.upload(b"mine", name="figure-4.png")
    assert agent.download("figure-5.png") == picture

    assert agent.ask("Tidy up.").files == []
    assert len(agent.outputs) == len(set(names(agent.outputs))) == 6
    assert base64.b64encode(picture[:9]).decode() not in json.dumps(server.requests)
    with pytest.raises(FileError, match=r"figure-2\.png"):
        agent.download("nothing.png")


@pytest.mark.parametrize(
    ("code", "shown", "files", "kept"),
    [
        ("savefig(a)", 1, ["a.pdf"], []),
        ("savefig(a); show(); close()", 1, ["a.png"], []),
        ("display(df); savefig(a); show()", 1, ["a.png"], []),
        ("for _ in range(3): savefig(name); show()", 3, ["a.png", "b.png", "c.png"], []),
        ("a.savefig(a); b.savefig(b); show()", 2, ["a.png", "b.png"], []),
        ("show(); savefig(a); show()", 2, ["a.png"], [0]),
        ("savefig(a); show(); plot()", 2, ["a.png"], [1]),
        ("show(); savefig(a)", 2, ["a.png"], [0]),
        ("show(); savefig(a)", 1, ["a.png"], []),
        ("show(); figure(); savefig(blank)", 1, ["blank.png"], [0]),
        ("savefig(a); close(); show()", 1, ["a.png"], [0]),
        ("savefig(buffer); show()", 1, ["table.csv"], [0]),
        ("# savefig(a)\nphoto.save(a); show()", 1, ["a.png"], [0]),
        ("for _ in range(3): savefig(same); show()", 3, ["same.png"], [0, 1, 2]),
    ],
)
def test_which_shown_figures_were_not_saved(code, shown, files, kept):
    displays = [{"image/png": base64.b64encode(bytes([number])).decode()} for number in range(shown)]
    result = Result(status="ok", displays=displays, files=[File(name, 1) for name in files])
    assert unsaved_figures(code, result) == [(".png", bytes([number])) for number in kept]


def test_only_real_pictures_are_figures():
    displays = [
        {"image/png": "a"},
        {"image/png": {}},
        {"text/html": "<b>"},
        *[{"image/svg+xml": "<svg/>"}] * 2,
    ]
    assert unsaved_figures("", Result(status="ok", displays=displays)) == [(".svg", b"<svg/>")]
