"""Tests that a chart arrives once however the code draws it, with its texts, and is never blank."""

import base64
import io

import PIL.Image
import pytest

from fumehood import Policy, Sandbox
from support import ok, run, sandbox_on

PRELUDE = """
import io, matplotlib, matplotlib.pyplot as plt, pandas as pd, seaborn as sns
from matplotlib.figure import Figure
plt.rcParams["figure.figsize"] = 2, 2
df = pd.DataFrame({"region": ["north", "south"], "units": [3, 4]})
def draw(colour="red"):
    fig, ax = plt.subplots()
    ax.bar([0], [1], color=colour)
    return fig
"""
RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def box(backend):
    with Sandbox(Policy(sandbox=sandbox_on(backend))) as sandbox:
        # The first choice of a backend comes before pyplot is imported.
        ok(sandbox, "import matplotlib; matplotlib.use('TkAgg')" + PRELUDE)
        yield sandbox


def colours(content):
    """Which of red and blue a picture has."""
    found = {colour for _, colour in PIL.Image.open(io.BytesIO(content)).convert("RGB").getcolors(2**24)}
    return found & {RED, BLUE}


def shown(result):
    return [colours(base64.b64decode(each["image/png"])) for each in result.displays if "image/png" in each]


def texts(result):
    return [set(item.texts) for item in result.outputs if item.type == "chart"]


@pytest.mark.parametrize(
    "code",
    [
        "draw(); plt.show()",
        "matplotlib.use('Agg'); draw(); plt.show()",
        "matplotlib.use('QtAgg'); draw();",
        "plt.switch_backend('svg'); draw(); plt.show(block=True)",
        "%matplotlib inline\ndraw();",
        "%matplotlib notebook\ndraw();",
        "%matplotlib qt\ndraw(); plt.show()",
        "plt.ion(); draw(); plt.draw()",
        "plt.ioff(); draw();",
        "draw()",
        "fig = draw(); fig.show()",
        "fig = draw(); fig.show(); plt.close(fig)",
        "fig = draw(); fig.show(); plt.show(); fig",
        "fig = draw(); display(fig); fig.axes[0].get_xticklabels(); plt.show()",
        "fig = draw(); fig.set_layout_engine('constrained'); fig.show(); plt.savefig('/tmp/a.png', dpi=50)",
        "draw('blue'); plt.close(); draw();",
        "Figure().subplots().bar([0], [1], color='red');",
        "fig = Figure(); fig.subplots().bar([0], [1], color='red'); fig",
        "fig = Figure(); fig.subplots().bar([0], [1], color='red'); fig.show()",
        "plt.figure().text(0.5, 0.5, 'words', backgroundcolor='red');",
        "plt.figure().subfigures(1, 2)[1].subplots().bar([0], [1], color='red');",
        "plt.figure(); df.plot.bar(color='red'); plt.show()",
        "plt.subplots(); df.plot.bar(color='red')",
        "plt.figure(); sns.catplot(df, x='region', y='units', kind='bar', color='red', saturation=1, height=2)",
        "draw(); plt.show(); plt.tight_layout(); plt.show()",
        "draw(); plt.title('销', font=matplotlib.font_manager.FontProperties(fname='simhei.ttf'))",
        "import PIL.Image; PIL.Image.new('RGB', (9, 9), 'red').show()",
    ],
)
def test_a_chart_arrives_once(box, code):
    result = ok(box, code)
    assert (shown(result), result.stderr, result.notes) == ([{RED}], "", [])
    assert ok(box, "1").displays == []


def test_a_figure_is_shown_again_when_it_changes_or_is_asked_for(box):
    assert shown(ok(box, "fig, ax = plt.subplots()")) == []
    assert shown(ok(box, "ax.bar([0], [1], color='red'); fig.show(); ax.bar([1], [1], color='blue');")) == [
        {RED},
        {RED, BLUE},
    ]
    assert shown(ok(box, "ax.get_xticklabels();")) == []
    assert shown(ok(box, "fig")) == [{RED, BLUE}]


def test_a_figure_with_no_data_is_not_shown(box):
    result = ok(box, "plt.plot([], []); plt.scatter([], []); plt.title('Sales'); plt.show()")
    assert shown(result) == [] and "'Sales' has no data" in result.notes[0]


def test_a_figure_that_cannot_be_drawn_does_not_hold_back_the_next(box):
    result = ok(box, r"draw('blue').suptitle('$\\nope$'); draw();")
    assert shown(result) == [{RED}] and "nope" in result.stderr
    assert shown(run(box, "draw(); 1 / 0")) == [{RED}]


@pytest.mark.parametrize(
    ("cells", "is_noted"),
    [
        (["draw(); plt.show(); plt.savefig('c.png')"], False),
        (["draw(); plt.show(); plt.tight_layout(); plt.gcf().savefig('c.png')"], False),
        (["draw();", "plt.savefig('c.png')"], False),
        (["fig = draw(); plt.close(); fig.savefig('c.png')"], False),
        (["draw('blue'); plt.show(); draw(); plt.savefig('c.png')"], False),
        (["draw(); plt.close(); plt.savefig('c.png')"], True),
        (["fig = plt.figure(); df.plot.bar(color='red'); fig.savefig('c.png')"], True),
    ],
)
def test_saving_saves_the_chart_that_was_drawn(box, cells, is_noted):
    ok(box, "draw('blue'); plt.savefig('c.png')")
    results = [ok(box, cell) for cell in cells]
    assert colours(box.download("c.png")) == {RED} and bool(results[-1].notes) == is_noted
    assert sum(shown(result).count({RED}) for result in results) <= 1


def test_a_new_empty_figure_is_never_saved_as_an_earlier_chart(box):
    result = ok(box, "draw(); plt.show(); plt.figure(); plt.savefig('c.png')")
    assert colours(box.download("c.png")) == set() and "'c.png' is blank" in result.notes[0]


def test_a_chart_carries_its_texts_but_not_automatic_ticks(box):
    code = """
        ax = df.plot.bar(x="region", title="Up 37%", ylabel="件数")
        ax.annotate("peak 4", (1, 4)); ax.text(0, 0, "hidden", visible=False)
        ax.table([["12.5"]]); ax.figure.suptitle("2025");
    """
    expected = {"Up 37%", "件数", "region", "north", "south", "units", "peak 4", "12.5", "2025"}
    assert texts(ok(box, code)) == [expected]
    assert texts(ok(box, "plt.subplot(projection='3d', zlabel='depth').plot([1], [2], [3]);")) == [{"depth"}]


@pytest.mark.parametrize("target", ["'c.png'", "io.BytesIO()"])
def test_a_chart_that_is_only_saved_sends_its_texts_and_no_picture(box, target):
    code = f"draw().suptitle('Up 37%'); plt.savefig({target}); plt.close()"
    result = ok(box, code)
    assert (result.displays, texts(result)) == ([], [{"Up 37%"}]) and "shown" not in result.for_model()
    assert texts(ok(box, f"draw().suptitle('Up 37%'); plt.savefig({target}); plt.show()")) == [{"Up 37%"}]


def test_the_texts_are_bounded(box):
    [found] = texts(ok(box, "for n in range(1010): plt.text(0, 0, n)\nplt.title('long\\n' * 70);"))
    assert (len(found), max(map(len, found))) == (1000, 300)


@pytest.mark.parametrize("font", ["ImageFont.truetype('simhei.ttf', 20)", "None"])
def test_pillow_draws_chinese(box, font):
    code = f"""
        from PIL import Image, ImageDraw, ImageFont
        pictures = [Image.new("L", (30, 30)) for _ in range(2)]
        for picture, word in zip(pictures, "销售"):
            ImageDraw.Draw(picture).text((0, 0), word, 255, {font})
        pictures[0] != pictures[1]  # Missing glyphs would be the same box.
    """
    assert ok(box, code).text == "True"
