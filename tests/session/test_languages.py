"""Cells in bash, R and JavaScript."""

import base64
import os
import shutil

import pytest

from fumehood import Sandbox, UsageError
from sandbox.image.wheel_mirror import add_wheel, own_cache, serve


def sandbox_with(make_policy, program, package, **sections):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{package} is not installed")
    return Sandbox(make_policy(sandbox={"system_packages": [package]}, **sections))


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy(), env={"REGION": "east"}) as box:
        yield box


@pytest.fixture(scope="module")
def r_box(make_policy):
    with sandbox_with(make_policy, "Rscript", "r-base-core") as box:
        yield box


@pytest.fixture(scope="module")
def node_box(make_policy):
    with sandbox_with(make_policy, "node", "nodejs") as box:
        yield box


def ok(box, language, code, **options):
    result = box.run(code, language=language, **options)
    assert result.ok and not result.stderr, result.for_model()
    return result


def interrupted(box, language, code):
    """Stop the cell once it has printed, which also shows that its output streams."""
    events = box.stream(code, language=language)
    next(events)
    box.interrupt()
    return list(events)[-1].result


def test_bash_works_on_the_files_under_the_default_policy(box):
    box.upload(b"a\n1\n", name="sales.csv")
    assert ok(box, "bash", "wc -l sales.csv").stdout == "2 sales.csv\n"
    result = ok(box, "Shell", "echo $# > count.txt")
    assert [file.name for file in result.files] == ["count.txt"] and box.download("count.txt") == b"0\n"


def test_bash_keeps_variables_functions_and_folder_through_a_rollback_and_a_fork(box):
    ok(box, "bash", "a=$'1\\ndeclare -x b=2'; export c=3; declare -A d; e=(x 'y z'); readonly g=4; IFS=,")
    ok(box, "bash", 'f() { echo "f$1"; }; alias h="echo h"; shopt -s nullglob; d[k]=v; unset USER; cd /tmp')
    assert box.run("import os; os._exit(1)").state == "rolled_back"
    probe = 'f 1\nh; echo "$a|$b|${d[k]}|${d[j]}|${e[1]}|$g|$USER|$PWD" *.none; sh -c "echo \\$c\\$g"'
    with box.fork() as other:
        for each in (box, other):
            assert ok(each, "bash", probe).stdout == "f1\nh\n1\ndeclare -x b=2||v||y z|4||/tmp\n3\n"
    assert box.run("import os; os.getcwd(), os.getenv('c')").text == "('/mnt/data', None)"
    ok(box, "bash", "cd /mnt/data; unset IFS")


def test_a_bash_cells_own_variables_are_not_kept(box):
    ok(box, "bash", "mine=kept")
    once = {"mine": "1", "REGION": "2", "NEW": "3"}
    assert ok(box, "bash", "echo $mine $REGION $NEW", env=once).stdout == "1 2 3\n"
    assert ok(box, "bash", "echo $mine $REGION $NEW").stdout == "kept east\n"


@pytest.mark.parametrize(
    ("code", "status", "stderr"),
    [
        ("exit 3", 3, ""),
        ("set -euo pipefail; false; echo no", 1, ""),
        ("trap 'echo bye >&2' EXIT; false", 1, "bye\n"),
        ("\nnothing", 127, "bash: line 2: nothing: command not found\n"),
        ("\nif", 2, "syntax error"),
    ],
)
def test_a_bash_failure_has_its_status_and_keeps_the_variables(box, code, status, stderr):
    result = box.run(f"kept={status}\n{code}".replace("\n\n", "\n"), language="bash")
    assert (result.status, result.stdout, result.error.traceback) == ("error", "", "")
    assert result.error.message == f"bash exited with status {status}." and stderr in result.stderr
    assert ok(box, "bash", "false; echo $kept $unset").stdout == f"{status}\n"


def test_bash_stops_at_an_interrupt_and_at_its_time_limit(box):
    result = interrupted(box, "bash", "echo begun; tail -f /dev/null")
    assert (result.status, result.state, result.error.traceback) == ("cancelled", "kept", "")
    result = box.run("trap '' INT; while :; do :; done", language="bash", timeout=0.5)
    assert (result.status, result.notes) == (
        "timeout",
        ["The variables are kept, as they were before this cell."],
    )
    assert ok(box, "bash", "tail -f /dev/null & echo on; kill $!").stdout == "on\n"


def test_a_bash_cell_installs_what_the_policy_allows(make_policy, tmp_path):
    add_wheel(tmp_path / "index", "alpha")
    with (
        serve(tmp_path / "index") as url,
        own_cache(tmp_path),
        Sandbox(make_policy({"package_index": url}, packages={"allow": ["alpha"]})) as box,
    ):
        assert "%pip install" in box.describe()
        assert ok(box, "bash", "pip install alpha").stdout == "Successfully installed alpha-1.0\n"
        code = "pip install alpha > /dev/null && python -c 'import alpha; print(1)'; [[ -n $BASH ]]"
        assert ok(box, "bash", code, env={"PYTHONPATH": "/tmp"}).stdout == "1\n"
        result = box.run("pip install other\necho no", language="bash")
        assert (result.status, result.stdout) == ("denied", "") and "packages.allow" in result.error.message
        assert "File " not in result.error.traceback


def test_a_refusal_names_the_key(box, make_policy):
    result = box.run("sed -n 1p /dev/null", language="bash")
    assert result.status == "denied" and '"@shell" in commands.allow' in result.for_model()
    assert 'sandbox.system_packages = ["r-base-core"]' in box.run("1", language="R").error.message
    assert 'sandbox.system_packages = ["nodejs"]' in box.run("1", language="js").error.message
    with pytest.raises(UsageError, match="python, bash, r, javascript"):
        box.run("1", language="java")
    with Sandbox(make_policy(commands={"allow": []})) as bare:
        result = bare.run("echo 1", language="bash")
        assert result.status == "denied" and "commands.allow" in result.error.message


def test_r_prints_values_and_keeps_variables_and_packages(r_box):
    code = "library(tools); options(digits = 3); x <- c(华 = 1); f <- function() x * pi; file <- 1; 5"
    assert ok(r_box, "r", code).stdout == "[1] 5\n"
    ok(r_box, "r", "print.mine <- function(x, ...) cat('mine\\n'); setwd('/tmp'); quit()")
    with r_box.fork() as other:
        result = ok(other, "r", "x <- 2; f(); file_ext('a.b'); structure(1, class = 'mine'); getwd()")
    assert result.stdout == '[1] 6.28\n[1] "b"\nmine\n[1] "/tmp"\n' and not result.notes


def test_r_shows_plots_as_charts(r_box):
    result = ok(r_box, "r", "setwd('/mnt/data'); plot(1:3); hist(c(1, 2, 2))")
    assert [item.type for item in result.outputs] == ["chart", "chart"]
    assert base64.b64decode(result.displays[0]["image/png"]).startswith(b"\x89PNG")
    result = ok(r_box, "r", "png('mine.png'); plot(1); invisible(dev.off())")
    assert [item.type for item in result.outputs] == ["file"]


def test_r_reports_errors_and_warnings_and_can_be_stopped(r_box):
    result = r_box.run("y <- 1; warning('odd'); g <- function() stop('bad'); g(); y <- 2", language="r")
    assert (result.status, result.stderr, result.error.message) == ("error", "Warning: odd\n", "bad")
    assert result.error.traceback == "Error in g(): bad\n"
    assert "unexpected" in r_box.run("1 +* 2", language="r").error.message
    result = interrupted(r_box, "r", "cat('begun\\n'); repeat {}")
    assert (result.status, result.state) == ("cancelled", "kept")
    assert ok(r_box, "r", "y").stdout == "[1] 1\n"


def test_a_state_too_large_to_load_again_is_not_kept(make_policy):
    with sandbox_with(make_policy, "Rscript", "r-base-core", limits={"memory": "384MiB"}) as box:
        ok(box, "r", "setClass('P', list(a = 'numeric')); setMethod('show', 'P', function(object) cat('P'))")
        assert "64 MiB, a sixth of limits.memory" in ok(box, "r", "large <- runif(9e6)").notes[0]
        assert ok(box, "r", "ls(); new('P')").stdout == "character(0)\nP"


def test_javascript_keeps_data_functions_classes_and_modules(node_box):
    code = """
        const path = require("path"), { join } = require("path"); let n = 1; var seen = new Map([[1, 2n]]);
        function twice() { return 2 * n }
        class A { one() { return 1 } }; class B extends A {}
        const counter = ((k) => () => k++)(0), instance = new A();
        console.log(await Promise.resolve("hi")); ({ n })
    """
    result = ok(node_box, "js", code)
    assert (result.stdout, result.text) == ("hi\n", "{ n: 1 }")
    assert result.notes == ["The next cell will not have these: counter, instance."]
    ok(node_box, "js", "const n = 4")
    result = ok(node_box, "js", "[twice(), seen.get(1), new B().one(), path.sep, join('a', 'b')]")
    assert (result.text, result.notes) == ("[ 8, 2n, 1, '/', 'a/b' ]", [])


def test_javascript_reports_errors_and_can_be_stopped(node_box):
    error = node_box.run("let z = 1;\nnull.x", language="node").error
    assert error.name == "TypeError" and "<cell>:2" in error.traceback and "driver" not in error.traceback
    assert len(node_box.run("console.log('x'.repeat(300000)); throw 1", language="js").stdout) == 300_001
    assert node_box.run("let = = 1", language="node").error.name == "SyntaxError"
    assert node_box.run("setTimeout(() => { throw 5 })", language="node").error.message == "5"
    result = interrupted(node_box, "js", "console.log('begun'); for (;;);")
    assert (result.status, result.state) == ("cancelled", "kept")
    assert ok(node_box, "js", "z").text == "1"
