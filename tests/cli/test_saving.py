"""Tests that outputs are saved under safe names, and replace nothing."""

import io
import os
import tracemalloc
from pathlib import Path

import pytest

from fumehood import FileError
from fumehood.cli.saving import DownloadFolder


def save(folder, name, content=b"new"):
    return folder.save(name, io.BytesIO(content))


def test_the_default_is_a_new_dated_folder_made_on_first_use(workplace):
    first, second = DownloadFolder(None), DownloadFolder(None)
    assert not Path("fumehood-out").exists()
    paths = [save(first, "a.txt"), save(second, "a.txt")]
    assert paths[0].parent != paths[1].parent
    assert sorted(workplace.glob("fumehood-out/20??-??-??_*/a.txt")) == sorted(paths)


def test_nothing_is_overwritten():
    Path("out/charts").mkdir(parents=True)
    Path("out/charts/a.png").write_text("mine")
    folder = DownloadFolder("out")
    assert [save(folder, "charts/a.png").name for _ in range(2)] == ["a-2.png", "a-3.png"]
    assert Path("out/charts/a.png").read_text() == "mine"


def test_no_symlink_is_followed(tmp_path, workplace):
    outside = tmp_path / "outside"
    outside.mkdir()
    Path("dangling.txt").symlink_to(outside / "made.txt")
    Path("linked").symlink_to(outside)
    Path("fumehood-out").symlink_to(outside)
    here = DownloadFolder(".")
    assert save(here, "dangling.txt") == workplace / "dangling-2.txt"
    assert save(here, "linked/a.txt") == workplace / "linked-2/a.txt"
    assert save(here, "linked/b.txt") == workplace / "linked-2/b.txt"
    assert save(DownloadFolder(None), "a.txt").parents[1] == workplace / "fumehood-out-2"
    assert list(outside.iterdir()) == []


def test_the_chosen_folder_may_itself_be_a_symlink(tmp_path):
    Path("out").symlink_to(tmp_path)
    save(DownloadFolder("out"), "deep/a.txt")
    assert (tmp_path / "deep/a.txt").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("销售 图.png", "销售 图.png"),
        ("a:b?.csv", "a_b_.csv"),
        ("CON.txt", "CON_.txt"),
        ("nul/x.txt ", "nul_/x.txt"),
        ("..\\..\\up.txt", "_._.._up.txt"),
        ("../../up.txt", "_./_./up.txt"),
        ("/etc/up.txt", "_/etc/up.txt"),
        (".git/hooks/pre-push", "_git/hooks/pre-push"),
        ("photo\u202egnp.exe", "photo_u202egnp.exe"),
        ("图" * 100 + ".png", "图" * 60 + ".png"),
    ],
)
def test_names_are_safe_everywhere(workplace, name, saved):
    assert save(DownloadFolder("out"), name) == workplace / "out" / saved


@pytest.mark.parametrize("chosen", ["sales.csv", "sales.csv/below", "", "x" * 300])
def test_an_unusable_folder_is_refused_at_once(chosen):
    with pytest.raises(FileError, match="--out"):
        DownloadFolder(chosen)


def test_a_failed_copy_leaves_no_half_file():
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(28, "No space left on device")
            return super().read(size)

    with pytest.raises(FileError, match=r"Cannot save a\.bin: No space"):
        DownloadFolder("out").save("a.bin", Failing(b"half"))
    assert os.listdir("out") == []


def test_large_outputs_are_streamed():
    with open("large.bin", "w+b") as large:
        large.truncate(64 * 2**20)
        tracemalloc.start()
        path = DownloadFolder("out").save("large.bin", large)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert path.stat().st_size == 64 * 2**20
    assert peak < 8 * 2**20


def test_a_plotly_chart_gets_a_page_that_shows_it():
    folder = DownloadFolder("out")
    paths = [save(folder, "figure.plotly.json", b'{"data": []}') for _ in range(2)]
    assert [path.name for path in paths] == ["figure.plotly.json", "figure-2.plotly.json"]
    assert [folder.viewers[path].name for path in paths] == ["figure.html", "figure-2.html"]
    assert "* plotly.js v" in Path("out/figure.html").read_text("utf-8")
