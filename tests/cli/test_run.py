"""Tests `fumehood run` and `fumehood image`."""

import json
import signal
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("make_policy")

PNG = b"\x89PNG"


def test_stdout_is_the_cells_own(fumehood):
    code = "import sys; print(open('sales.csv').readline(), end=''); print('careful', file=sys.stderr); 6 * 7"
    done = fumehood("run", "-c", code, "-f", "sales.csv")
    assert (done.returncode, done.stdout) == (0, "region,revenue\n42\n")
    assert "careful" in done.stderr
    assert not Path("fumehood-out").exists()


def test_a_script_saved_on_windows_runs_on_a_terminal_without_chinese(fumehood):
    Path("my script.py").write_bytes('\ufefftext = """销\r\n"""\r\nprint(len(text), text)\r\n'.encode())
    done = fumehood("run", "my script.py", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout) == (0, "2 \\u9500\n\n")


def test_a_script_in_another_language_gets_its_variables(fumehood, refusal):
    Path("count.sh").write_text('echo "$A"; wc -l sales.csv > /dev/null; exit 3')
    done = fumehood("run", "count.sh", "--env", "A=b=c", "-f", "sales.csv")
    assert (done.returncode, done.stdout) == (1, "b=c\n") and "status 3" in done.stderr
    assert fumehood("run", "--language", "bash", "-c", "echo hi").stdout == "hi\n"
    assert "NAME=VALUE" in refusal(2, "run", "count.sh", "--env", "A")
    assert "bash, r, javascript" in refusal(2, "run", "count.sh", "--language", "java")


def test_a_script_that_is_not_utf8_is_refused(refusal):
    assert "Save it as UTF-8" in refusal(2, "run", stdin="print('销')".encode("utf-16"))


def test_failed_code_from_stdin_is_status_1(fumehood):
    done = fumehood("run", stdin="print('\\x1b[2J')\nraise ValueError('\\x1b]0;title\\x07')")
    assert (done.returncode, done.stdout) == (1, "\\x1b[2J\n")
    assert "ValueError: \\x1b]0;title\\x07" in done.stderr
    assert "\x1b" not in done.stderr


def test_json_has_the_result_and_where_files_and_figures_went(fumehood, workplace):
    code = """
import os, matplotlib.pyplot as plt
os.mkdir("tables"); open("tables/a:b.csv", "w").write("made"); open("figure-1.png", "w").write("mine")
os.symlink("/etc/passwd", "link"); os.mkfifo("fifo")
plt.plot([1, 2]); plt.show(); print("销")
"""
    done = fumehood("run", "--json", "-c", code, "--out", "new/out")
    result, out = json.loads(done.stdout), workplace / "new/out"
    assert (done.returncode, result["status"], result["stdout"]) == (0, "ok", "销\n")
    assert result["saved"] == {
        "tables/a:b.csv": str(out / "tables/a_b.csv"),
        "figure-1.png": str(out / "figure-1.png"),
        "figure-2.png": str(out / "figure-2.png"),
    }
    assert sorted(path.name for path in out.iterdir()) == ["figure-1.png", "figure-2.png", "tables"]
    assert (out / "tables/a_b.csv").read_text() == "made"
    assert (out / "figure-2.png").read_bytes().startswith(PNG)


def test_the_policy_applies(fumehood):
    Path("quick.toml").write_text('[limits]\ncell_timeout = "1s"\n')
    done = fumehood("run", "-c", "print('begun')\nwhile True: pass", "--policy", "quick.toml")
    assert (done.returncode, done.stdout) == (1, "begun\n")
    assert "timeout" in done.stderr


def test_ctrl_c_cancels_the_cell_and_keeps_its_files(started):
    code = "import time; open('a.txt', 'w').close(); print('begun', flush=True); time.sleep(50)"
    process = started("run", "--json", "-c", code, "--out", "out")
    while process.stderr.readline() not in ("begun\n", ""):
        pass
    process.send_signal(signal.SIGINT)
    stdout, stderr = process.communicate()
    assert (process.returncode, json.loads(stdout)["status"]) == (130, "cancelled")
    assert "cancelled" in stderr
    assert Path("out/a.txt").exists()


def test_a_closed_pipe_ends_the_command(started):
    process = started("run", "-c", "import time\nwhile True: print('y', flush=True); time.sleep(0.01)")
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert process.wait() == 141
    assert "Error" not in process.stderr.read()


@pytest.mark.parametrize("path", ["data/salaries.csv", "innocent.csv", "data/../data/salaries.csv"])
def test_a_denied_file_is_refused_by_any_name(refusal, path):
    Path("data").mkdir()
    Path("data/salaries.csv").write_text("secret")
    Path("innocent.csv").symlink_to("data/salaries.csv")
    Path("rules.toml").write_text('[files]\ndeny = ["**/salaries*"]\n')
    assert "**/salaries*" in refusal(2, "run", "-c", "1", "-f", path, "--policy", "rules.toml")


def test_a_folder_goes_in_without_its_secrets_and_chooses_no_policy(fumehood):
    Path("data").mkdir()
    Path("data/.env").write_text("KEY=secret")
    Path("data/policy.toml").write_text("not toml")
    Path("data/private.csv").touch(mode=0o600)
    Path("data/salaries.csv").write_text("secret")
    Path("rules.toml").write_text('[files]\ndeny = ["**/salaries*"]\n')
    code = "import os; open('data/private.csv').read(); sorted(os.listdir('data'))"
    done = fumehood("run", "-c", code, "-f", "data", "--policy", "rules.toml")
    assert done.stdout == "['policy.toml', 'private.csv']\n"
    assert "salaries" in done.stderr


@pytest.mark.parametrize("command", [["run", "-c", "1"], ["image", "build"]])
def test_a_stopped_engine_is_status_3(refusal, tmp_path, command):
    Path("docker.toml").write_text('[sandbox]\nbackend = "docker"\n')
    absent = f"unix://{tmp_path}/absent.sock"
    assert "Docker" in refusal(3, *command, "--policy", "docker.toml", DOCKER_HOST=absent)


def test_image_build_prints_the_name(fumehood):
    done = fumehood("image", "build")
    assert done.returncode == 0
    assert "fumehood" in done.stdout
    assert json.loads(fumehood("image", "--json", "build").stdout) == {"image": done.stdout.strip()}
