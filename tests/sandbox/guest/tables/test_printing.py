"""What `load_table` prints is short, names its file, and does not grow with a loop."""

import pytest

from fumehood_sandbox.guest.tables import load_table
from fumehood_sandbox.guest.tables.report import TableError

REPORT = (
    'Reports by area,,\n,,\nArea,Reports,Loss\nAkron,"89,684",$2M\nDayton,"1,203",$3M\n,,\nSource: us,,\n'
)


@pytest.fixture
def printed(capsys):
    """Return a function that runs code as a cell does, and returns the lines that it printed."""

    def printed(code, **variables):
        exec(code, {"load_table": load_table, **variables})
        lines = capsys.readouterr().out.splitlines()
        assert all(line.startswith("load_table: ") for line in lines)
        return lines

    return printed


def test_routine_notes_share_a_line_and_a_warning_names_its_file(tmp_path, printed):
    (path := tmp_path / "two\nlines.csv").write_text(REPORT.replace("Dayton", "AKRON"))
    routine, warning = printed("load_table(path)", path=path)
    assert all(words in routine for words in ("lines.csv", "row 1 above", "footnotes", "'Reports'", "'Loss'"))
    assert warning.startswith("load_table: Warning: two lines.csv: 'Area'")
    assert {note.file for note in load_table.notes} == {path.name}


def test_a_loop_over_52_files_stays_short_and_hides_no_new_kind_of_warning(tmp_path, printed):
    paths = [tmp_path / f"state{number}.csv" for number in range(52)]
    for path in paths:
        path.write_text(REPORT.replace("Dayton", "AKRON"))
    paths[40].write_text("Area,Reports\nAkron,1\nDayton,2\nKent,many\n")
    code = "def load(path):\n    return load_table(path)\ntables = [load(path) for path in paths]"
    lines = printed(code, paths=paths)
    assert len(lines) == 9 and "Warning: state40.csv: 'Reports' stays text" in lines[-1]
    assert [note.file for note in load_table.warnings] == [path.name for path in paths]
    assert len(printed("load_table(path)", path=paths[0])) == 2  # The next cell starts afresh.


def test_an_error_names_its_file(tmp_path):
    (path := tmp_path / "march.csv").write_text("day,n\n03/04/2025,1\n")
    with pytest.raises(TableError, match=r"^march\.csv: 'day' is ambiguous"):
        load_table(path)
