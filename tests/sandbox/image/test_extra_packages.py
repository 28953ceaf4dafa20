import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood_sandbox.errors import PolicyError, SandboxError
from fumehood_sandbox.image import libraries
from fumehood_sandbox.policy import SandboxSection
from sandbox.image.wheel_mirror import PASSWORD, add_wheel

SHOW = f"""
import alpha, beta, os, pathlib, tabulate
files = [path for path in pathlib.Path("/opt/fumehood/extras").rglob("*") if path.is_file()]
assert all(path.stat().st_mode & 0o004 and b"{PASSWORD}" not in path.read_bytes() for path in files)
print(alpha.NAME, beta.NAME, os.path.exists(alpha.__spec__.cached))
"""


def test_two_threads_build_extras_once_whatever_the_umask(built, mirror, caplog):
    settings = SandboxSection(packages=("alpha",), package_index=mirror)
    umask = os.umask(0o077)
    try:
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(built.ensure, [settings, settings])
    finally:
        os.umask(umask)

    assert first == second != built.ensure(SandboxSection())
    assert caplog.text.count("Adding alpha") == 1
    assert built.run(settings, SHOW) == "alpha beta True\n"
    assert PASSWORD not in caplog.text
    if isinstance(first, str):
        image = built.client.images.get(first)
        assert PASSWORD not in f"{image.attrs} {image.history()}"
    new_password = SandboxSection(packages=("alpha",), package_index=mirror.replace(PASSWORD, "new"))
    assert built.ensure(new_password) == first


def test_an_unchanged_build_starts_no_program_and_says_nothing(built, monkeypatch, caplog):
    first = built.ensure(SandboxSection())
    caplog.clear()
    monkeypatch.delattr(subprocess, "Popen")
    assert built.ensure(SandboxSection()) == first
    assert caplog.text == ""


def test_a_failed_build_leaves_nothing_that_passes_for_a_finished_one(built, mirror):
    for _ in range(2):
        with pytest.raises(SandboxError, match=r"(?s)Cannot install gamma.*sandbox\.packages"):
            built.ensure(SandboxSection(packages=("gamma",), package_index=mirror))


@pytest.mark.parametrize("package", ["--index-url=x", "-e .", "./folder", "two words", "a\n--no-index"])
def test_a_package_must_be_a_requirement(built, package):
    with pytest.raises(PolicyError, match=r"sandbox\.packages: .* is not a requirement"):
        built.ensure(SandboxSection(packages=(package,)))


def install(folder, *packages, index=None, target=None):
    libraries.install_extras(folder / "out", SandboxSection(packages=packages, package_index=index), target)
    return sorted(path.stem for path in (folder / "out").glob("*.py"))


def test_extras_cannot_replace_a_pinned_library(tmp_path, mirror):
    with pytest.raises(SandboxError, match=r"(?s)pandas<1.*must agree with the pinned"):
        install(tmp_path, "picky", index=mirror)


@pytest.mark.parametrize("name", ["polars", "networkx", "xgboost", "python_pptx"])
def test_a_policy_may_still_choose_its_own_version_of_a_later_library(tmp_path, mirror, name):
    wheel = add_wheel(tmp_path, name)
    assert install(tmp_path, f"{name} @ {wheel.as_uri()}", index=mirror) == [name]
    assert (tmp_path / "out" / "fumehood-first.pth").exists()


def test_dependencies_follow_the_sandbox_not_the_host(tmp_path, mirror):
    needs = ["beta; platform_machine == 'aarch64' and python_version == '3.13'", "absent; os_name == 'nt'"]
    add_wheel(tmp_path, "portable", requires=needs)
    target = libraries.TargetPython("3.13.1", "aarch64-manylinux_2_28")
    assert install(tmp_path, "portable", index=mirror, target=target) == ["beta", "portable"]


def test_a_wheel_may_be_named_by_its_file(tmp_path, mirror):
    wheel = add_wheel(tmp_path, "local")
    assert install(tmp_path, f"local @ {wheel.as_uri()}", index=mirror) == ["local"]
    assert not list((tmp_path / "out").rglob("direct_url.json"))


def test_the_mirror_defaults_to_pips_and_the_current_folder_has_no_say(tmp_path, mirror, monkeypatch):
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {mirror}\nfind-links = {tmp_path}/absent\n")
    (tmp_path / "uv.toml").write_text("no-index = true\n")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.chdir(tmp_path)
    assert install(tmp_path, "alpha") == ["alpha", "beta"]


def test_a_refusal_by_the_mirror_shows_no_secret(tmp_path, mirror):
    index = mirror.replace(PASSWORD, "wrong-secret").replace("/simple", "/token-secret/simple")
    with pytest.raises(SandboxError, match="401") as caught:
        install(tmp_path, "alpha", index=index)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("index", ["secret", "http://ada:secret/x@127.0.0.1/simple", "http://[secret"])
def test_a_malformed_mirror_is_named_but_not_repeated(tmp_path, index):
    with pytest.raises(PolicyError, match=r"sandbox\.package_index") as caught:
        install(tmp_path, "alpha", index=index)
    assert "secret" not in str(caught.value)
