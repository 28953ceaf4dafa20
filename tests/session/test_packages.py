"""What `%pip install` may do, and what it must not, against an index on loopback."""

import concurrent.futures
import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from types import SimpleNamespace

import pytest
import requests

from fumehood import Agent, FileError, Policy, PolicyError, Sandbox, SandboxPool
from fumehood.audit import log_path
from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.session.contexts import Contexts
from fumehood.session.packages import install, pip_requirements
from fumehood.session.programs import Programs
from fumehood.session.session import CellRequest, Session
from fumehood.store.conversation import SNAPSHOT
from fumehood.tools.context import CallContext
from fumehood_sandbox.errors import PackageDeniedError, PackageError, SnapshotDeniedError, SnapshotError
from fumehood_sandbox.image import wheel_cache, wheels
from fumehood_sandbox.image.package_index import PackageIndex
from sandbox.image.wheel_mirror import PASSWORD, add_wheel, own_cache, serve
from support import load, ok, run

ALPHA = "Successfully installed alpha-1.0 beta-1.0\n"


@pytest.fixture
def index(tmp_path, make_policy):
    """A mirror with alpha, which needs beta. It notes what it is `asked`, and answers only when `is_open`."""
    folder, asked, is_open, was_asked = tmp_path / "index", [], threading.Event(), threading.Event()
    add_wheel(folder, "alpha", requires=["beta"])
    add_wheel(folder, "beta")

    def on_request(path):
        asked.append(path)
        was_asked.set()
        is_open.wait(60)

    def policy(*allow, packages=(), **sections):
        return make_policy({"package_index": url}, packages={"allow": allow, **dict(packages)}, **sections)

    is_open.set()
    with serve(folder, on_request) as url, own_cache(tmp_path) as cache, contextlib.ExitStack() as stack:
        stack.callback(is_open.set)
        yield SimpleNamespace(
            folder=folder,
            url=url,
            cache=cache,
            policy=policy,
            asked=asked,
            is_open=is_open,
            was_asked=was_asked,
            add=lambda name, **details: add_wheel(folder, name, **details),
            open=lambda *allow, **sections: stack.enter_context(Sandbox(policy(*allow, **sections))),
        )


def failure(box, code, status="error"):
    result = run(box, code)
    assert result.status == status, result.for_model()
    return result.for_model()


def audited(*kinds):
    records = map(json.loads, log_path(Policy()).read_text().splitlines())
    return [record for record in records if record["kind"] in kinds]


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("pip install a b", ["a", "b"]),
        ("  pip3 -q install -U 'a[x]>=1,<2' \"b == 2\"  # why", ["-q", "-U", "a[x]>=1,<2", "b == 2"]),
        ("/opt/bin/python3.13 -m pip install a>=1,<2 b<3", ["a>=1,<2", "b<3"]),
        ("uv pip install --system \\\n a > /dev/null 2>&1\n", ["--system", "a"]),
        ("pip install -r requirements.txt", ["-r", "requirements.txt"]),
        ("pip install a && python x.py", None),
        ("pip install a\nls", None),
        ("pip install a | tail", None),
        ("pip install 'a", None),
        ("pip list", None),
        ("pip installer", None),
        ("echo pip install a", None),
    ],
)
def test_a_plain_install_is_told_from_other_lines(line, arguments):
    assert pip_requirements(line) == arguments


def test_each_way_of_typing_it_installs(index):
    lines = [
        "%pip install -qU --no-cache-dir {}",
        "!pip install --quiet '{}>=1,<2' --progress-bar off",
        "!python -m pip install {}==1.0  # a comment",
        "!{{sys.executable}} -m pip install {}>=1",
        "%uv pip install --system {}",
        "!pip install --upgrade pip && pip3 install {}",
        "!pip install {} 2>&1 | tail -n 1",
        "lines = !pip install {}\nprint(*lines)",
    ]
    box = index.open("*")
    ok(box, "import sys")
    for number, line in enumerate(lines):
        index.add(name := f"one_{number}")
        result = ok(box, f"{line.format(name.title().replace('_', '.'))}\nimport {name}")
        assert (result.stdout, result.notes) == (f"Successfully installed one-{number}-1.0\n", []), line
    result = ok(box, "pip install beta", language="bash")
    assert (result.stdout, result.notes) == ("Successfully installed beta-1.0\n", [])
    assert ok(box, "!pip install alpha > /dev/null\nimport alpha").stdout == ""
    assert ok(box, "%pip install \"absent; sys_platform == 'win32'\"").stdout == ""


def test_dependencies_and_extras_come_along_within_the_bounds(index):
    index.add("beta", version="2.0")
    index.add("gamma", requires=["alpha; extra == 'more'", "pandas"], extras=["more"])
    box = index.open("Gamma", "beta<2", "delta", "zeta")
    assert "can add these packages: gamma, beta<2" in failure(box, "import gamma")
    assert "packages.allow has beta<2" in failure(box, "%pip install beta==2.0", "denied")
    assert "bound in packages.allow" in failure(box, "%pip install beta>=2")
    assert ok(box, "%pip install gamma").stdout == "Successfully installed gamma-1.0\n"
    assert ok(box, "%pip install gamma[more]").stdout == f"Already installed: gamma 1.0\n{ALPHA}"
    assert ok(box, "%pip install alpha").stdout == "Already installed: alpha 1.0\n"
    index.add("delta", requires=["epsilon; extra == 'more'"], extras=["more"])
    index.add("epsilon")
    index.add("zeta", requires=["delta[more]"])
    assert ok(box, "%pip install delta\n%pip install zeta").stdout.endswith("epsilon-1.0 zeta-1.0\n")
    assert not [path for path in index.asked if "pandas-" in path]
    assert ok(box, "from importlib import metadata; metadata.version('beta')").text == "'1.0'"


def test_what_is_installed_is_never_changed(index):
    index.add("picky", requires=["pandas<1"])
    index.add("pandas", version="0.5")
    index.add("alpha", version="0.9")
    index.add("rival", files={"beta.py": "VERSION = 'rival'", "pandas/__init__.py": "raise SystemError"})
    box = index.open("*")
    assert "pandas<1 conflicts with pandas" in failure(box, "%pip install pandas<1")
    assert "pandas<1" in (told := failure(box, "%pip install picky")) and "cannot be changed" in told
    ok(box, "%pip install alpha")
    assert "conflicts with alpha 1.0" in failure(box, "%pip install alpha==0.9")
    assert "rival also has beta.py" in ok(box, "%pip install rival").stdout
    assert ok(box, "import beta, pandas; beta.VERSION").text == "'1.0'"
    with pytest.raises(FileError, match="kept for installed packages"):
        box.upload(b"", name=".fumehood-packages/site/beta.py")


def test_a_package_that_lacks_a_system_library_names_the_key(index):
    index.add("linked", files={"linked.py": "import ctypes; ctypes.CDLL('libabsent.so.1')"})
    assert "sandbox.system_packages" in failure(index.open("linked"), "%pip install linked\nimport linked")


def test_anything_else_is_refused_with_its_key_and_audited(index):
    box = index.open("alpha")
    told = failure(box, "%pip install alpha Other_Name", "denied")
    assert "other-name is denied: packages.allow does not list it" in told
    assert "packages.allow" in failure(box, "%pip install beta", "denied") and index.asked == []
    assert "is not a requirement" in failure(box, "%pip install 'alpha===x'")
    assert "Name a package" in failure(box, "%pip install -q")
    ok(box, "%pip install alpha")
    denial, _, fetch, done = audited("denial", "fetch", "install")
    assert (denial["what"], denial["subject"]) == ("package", "other-name")
    assert (fetch["requirements"], done["packages"]) == (["alpha"], ["alpha==1.0", "beta==1.0"])
    assert done["outcome"] == "ok"


def test_no_address_or_path_in_a_cell_or_in_a_wheel_is_used(index, listener, tmp_path):
    wheel, url = add_wheel(tmp_path / "private", "secret"), listener.url
    (listing := tmp_path / "requirements.txt").write_text("alpha")
    index.add("far", requires=[f"secret @ {url}/{wheel.name}"])
    index.add("near", requires=[f"secret @ {wheel.as_uri()}"])
    box = index.open("*")
    for arguments in (
        *(
            f"alpha {option}{url}"
            for option in ("-i ", "-i", "--extra-index-url=", "-f ", "--proxy ", "-qr ")
        ),
        *(f"{url}/{wheel.name}", f"'secret @ {url}/{wheel.name}'", f"git+{url}/secret"),
        *(wheel, wheel.name, f"-r {listing}", "-e .", ".", "--no-binary :all: alpha"),
    ):
        assert "packages.allow" in failure(box, f"%pip install {arguments}", "denied"), arguments
    # Code can make the call by itself, with any arguments.
    for arguments in ([f"alpha\n--index-url {url}"], ["alpha --pre"], "alpha", [1], ["a"] * 101):
        assert not run(box, f"getattr(tools, '%pip')(arguments={arguments!r})").ok
    assert index.asked == []
    for name in ("far", "near"):
        assert "secret is given by URL" in failure(box, f"%pip install {name}")
    assert listener.asked == set()
    requests.get(f"{url}/control", timeout=10)
    assert listener.asked == {"/control"}


def test_no_code_of_a_package_runs_on_the_host(index, tmp_path):
    def touch(name):
        return f"import os; os.path.isdir({str(marks)!r}) and open({str(marks / name)!r}, 'w').close()\n"

    (marks := tmp_path / "marks").mkdir()
    files = {name: touch(name) for name in ("eager.pth", "eager.py", "sitecustomize.py")}
    wheel = index.add("eager", files=files | {"eager-1.0.data/scripts/script": touch("script")})
    (source := index.folder / "simple/source/source-1.0.tar.gz").parent.mkdir()
    with tarfile.open(source, "w:gz") as archive:
        project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        for name, text in {"pyproject.toml": project, "backend.py": touch("built")}.items():
            (member := tarfile.TarInfo(f"source-1.0/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    index.add("needy", requires=["source"])
    box = index.open("*")
    ok(box, "%pip install eager\nimport eager\n%pip install alpha")
    for name in ("source", "needy"):
        assert "needs a wheel" in failure(box, f"%pip install {name}")
    assert os.listdir(marks) == []
    # The control: an ordinary installation, and the use of it, do run that code.
    mirror, target = PackageIndex(index.url), tmp_path / "target"
    for requirement in (wheel, "source"):
        command = mirror.uv_pip("install", requirement, "--no-cache", "--target", target)
        subprocess.run(command, env=mirror.variables, capture_output=True)
    subprocess.run([sys.executable, "-c", f"import site; site.addsitedir({str(target)!r}); import eager"])
    assert sorted(os.listdir(marks)) == ["built", "eager.pth", "eager.py"]


def test_wheels_past_the_limits_or_with_unsafe_paths_leave_nothing(index, tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "MAX_FILES", 100)
    index.add("bomb", requires=["alpha"], files={"zeros": bytes(64 * 2**20)})
    index.add("many", files={f"many/{number}": "" for number in range(101)})
    index.add("odd", files={"odd/a\u202eb.py": ""})
    climb = "../" * 12 + str(tmp_path / "escaped")[1:]
    index.add("climber", files={climb: "", str(tmp_path / "absolute"): ""})
    index.add(
        "launcher", files={"launcher-1.0.dist-info/entry_points.txt": f"[console_scripts]\n{climb} = a:b"}
    )
    index.add("broken").write_bytes(b"no archive")
    box = index.open("*", packages={"max_size": "4MiB"})
    assert "4 MiB (packages.max_size)" in failure(box, "%pip install bomb")
    assert "more than 100 files" in failure(box, "%pip install many")
    assert re.search("not safe|unacceptable filename", failure(box, "%pip install odd"))
    assert "invalid package format" in failure(box, "%pip install broken")
    assert box._session.runner.packages.added == {} and not run(box, "import alpha").ok
    run(box, "%pip install climber")
    run(box, "%pip install launcher")
    assert sorted(os.listdir(tmp_path)) == ["index", "packages"]
    assert sorted(os.listdir(index.cache)) == ["lock", "version-1"]


def test_the_password_reaches_neither_a_cell_nor_the_log(index, make_policy):
    index.add("lost").unlink()
    (index.folder / "simple/lost/index.html").write_text('<a href="lost-1.0-py3-none-any.whl">lost</a>')
    box = index.open("*")
    ok(box, "%pip install alpha")
    told = failure(box, "%pip install lost") + failure(box, "%pip install absent")
    told += ok(box, "import os; print(os.environ)\n!grep -r '' /mnt/inputs/.fumehood-packages").stdout
    with Sandbox(
        make_policy({"package_index": index.url.replace("ada", "bob")}, packages={"allow": ["*"]})
    ) as other:
        told += failure(other, "%pip install beta")
    assert "404" in told and "401" in told and "Name: alpha" in told
    assert not [secret for secret in (PASSWORD, "127.0.0.1", str(index.cache)) if secret in told]
    assert PASSWORD not in log_path(Policy()).read_text()


def test_waiting_is_not_the_cell_s_time_but_has_a_limit_and_can_be_interrupted(index):
    box, hasty = index.open("alpha"), index.open("alpha", packages={"timeout": "1s"})
    index.is_open.clear()
    assert "1 s (packages.timeout)" in failure(hasty, "%pip install alpha")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        index.was_asked.clear()
        stopped = threads.submit(box.run, "kept = 1\n%pip install alpha")
        assert index.was_asked.wait(60)
        box.interrupt()
        assert (stopped.result().status, stopped.result().state) == ("cancelled", "kept")
        index.was_asked.clear()
        slow = threads.submit(box.run, "%pip install alpha", timeout=2)
        assert index.was_asked.wait(60)
        time.sleep(2.5)
        index.is_open.set()
        assert slow.result().stdout == ALPHA
    assert [each["outcome"] for each in audited("install")] == ["error", "cancelled", "ok"]


def test_the_cache_spares_the_index_and_stays_within_its_size(index, monkeypatch):
    monkeypatch.setattr(wheels, "_RESOLUTION_SECONDS", 2**40)  # Or it could expire during the test.
    first, second, third = (index.open("*") for _ in range(3))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        both = threads.map(lambda box: ok(box, "%pip install alpha").stdout, [first, second])
        assert list(both) == [ALPHA, ALPHA]
    index.asked.clear()
    assert ok(third, "%pip install alpha").stdout == ALPHA and index.asked == []
    monkeypatch.setattr(wheel_cache, "MAX_SIZE", 2**20)
    for name in ("large", "larger"):
        index.add(name, files={f"{name}.bin": bytes(700_000)})
        ok(first, f"%pip install {name}")
    assert [path.name for path in index.cache.rglob("*.bin")] == ["larger.bin"]
    assert not list(index.cache.rglob("alpha.py"))
    ok(first, "import alpha, large, larger")


def test_processes_that_share_a_small_cache_get_whole_entries(tmp_path):
    script = """if True:
        import contextlib
        from fumehood_sandbox.image import wheel_cache
        wheel_cache.MAX_SIZE, found = 3 * 11 * wheel_cache.BLOCK, 0
        for turn in range(100):
            with contextlib.closing(wheel_cache.WheelCache()) as cache:
                if folder := cache.get(key := f"key{turn // 2 % 5}"):
                    assert [path.read_text() for path in folder.iterdir()] == [key] * 10
                    found += 1
                else:
                    folder = cache.new_folder()
                    for number in range(10):
                        (folder / str(number)).write_text(key)
                    cache.put(key, folder)
        assert found
    """
    variables = os.environ | {"FUMEHOOD_CACHE": str(tmp_path)}
    processes = [subprocess.Popen([sys.executable, "-c", script], env=variables) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(os.listdir(tmp_path / "packages/version-1")) == 3


def test_a_snapshot_keeps_the_versions_under_a_policy_that_allows_them(index, tmp_path):
    box = index.open("alpha")
    ok(box, "%pip install alpha\nimport beta; thing = beta.Thing(); thing.size = 3")
    saved = box.snapshot(tmp_path / "saved")
    index.add("beta", version="2.0")
    for is_cached in (True, False):
        index.asked.clear()
        with Sandbox(index.policy("alpha"), snapshot=saved) as later:
            assert ok(later, "beta.VERSION, type(thing) is beta.Thing, thing.size").text == "('1.0', True, 3)"
            saved = later.snapshot(tmp_path / "again")
        assert (index.asked == [], saved.skipped) == (is_cached, [])
        shutil.rmtree(index.cache)
    for allow, why in ([], "alpha, and packages.allow does not"), (["alpha", "beta>1"], "beta 1.0, and pack"):
        with pytest.raises(SnapshotDeniedError, match=f"it has the package {why}"):
            Sandbox(index.policy(*allow), snapshot=saved).run("1")
    shutil.rmtree(index.folder / "simple/beta")
    with pytest.raises(SnapshotError, match=r"could not be loaded.*beta"):
        Sandbox(index.policy("alpha"), snapshot=saved).run("1")


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_resumed_conversation_has_its_packages(index, has_snapshot):
    replies = [Reply(code="%pip install alpha\nimport alpha"), Reply(text="Done.")]
    with ScriptedServer([*replies, Reply(code="print(alpha.VERSION)"), Reply(text="Done.")]) as server:
        settings = {"model": "tiny", "base_url": server.base_url, "policy": index.policy("alpha")}
        with Agent(**settings) as agent:
            agent.ask("Install it.")
        if not has_snapshot:
            (load().folder / SNAPSHOT).unlink()
        with Agent(**settings, resume="last") as agent:
            agent.ask("Which version?")
    assert load().cells[-1].stdout == "1.0\n"


def test_a_role_narrows_the_list_also_in_a_pool(index):
    index.add("beta", version="2.0")
    index.add("gamma")
    roles = {"some": {"packages": {"allow": ["Alpha"]}}, "none": {"packages": {"allow": []}}}
    with SandboxPool(index.policy("alpha", "beta<2", "gamma", roles=roles), size=1) as pool:
        with pool.acquire(role="some") as box:
            told = failure(box, "%pip install gamma", "denied")
            assert "roles.some.packages.allow does not list it" in told and "packages: alpha." in told
            assert "can add these packages: alpha." in box.describe()
            assert ok(box, "%pip install alpha").stdout == ALPHA
        with pool.acquire(role="none") as box:
            assert "nothing can be installed" in failure(box, "%pip install alpha", "denied")
            assert "%pip" not in box.describe()
            assert ok(box, "%pip install -U pandas").stdout.startswith("Already installed: pandas")
    with pytest.raises(PolicyError, match=r"packages.allow lacks Alpha; a role cannot add a package"):
        index.policy("gamma", roles=roles)


@pytest.mark.parametrize("entry", ["a b", "a @ https://ada:hush@host/a.whl", "-r x", "a[x]", "a===1", "a*"])
def test_an_entry_is_a_name_and_bounds(entry):
    with pytest.raises(PolicyError, match="is not a package") as error:
        Policy(packages={"allow": [entry]})
    assert "hush" not in str(error.value)


def test_a_command_installs_through_the_gate(index):
    context = CallContext("api")
    with Session(index.policy("alpha")) as session:
        with pytest.raises(PackageDeniedError, match=r"packages\.allow"):
            install(session, pip_requirements("pip install -r x.txt"), context)
        revision = session.runner.revision
        assert install(session, pip_requirements("pip install -q alpha"), context) == ALPHA
        assert session.runner.revision > revision  # So a sandbox that goes to sleep is saved again.
        assert session.run(CellRequest("import alpha; alpha.NAME"), context).text == "'alpha'"
        assert session.run(CellRequest("import beta", context=Contexts(session).create().id), context).ok
        program = Programs(session).start(["python", "-c", "import alpha"], context)
        assert list(program.events())[-1].code == 0
    for key, sections in {
        "python.restricted": {"python": {"restricted": True}},
        "tools.deny": {"tools": {"deny": ["run_code"]}},
        "approv": {"tools": {"require_approval": ["run_code"]}},
    }.items():
        with Session(index.policy("alpha", **sections)) as session, pytest.raises(PackageError, match=key):
            install(session, ["alpha"], context)


def test_restricted_python_installs_nothing(index):
    box = index.open("alpha", python={"restricted": True})
    assert run(box, "%pip install alpha").status == "denied" and index.asked == []
    assert "%pip" not in box.describe()
