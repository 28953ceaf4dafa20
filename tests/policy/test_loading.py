import pytest

from fumehood import Policy, PolicyError, Sandbox, UsageError
from fumehood_sandbox.paths import shipped


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "policy.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Policy.load(tmp_path / "policy.toml")

    return load


def test_the_shipped_default_is_the_default():
    assert Policy.load(shipped("policies") / "default.toml").model_dump() == Policy().model_dump()


def test_every_problem_is_reported_at_once(load):
    with pytest.raises(PolicyError) as raised:
        load('cpus = 1\n[limits]\nmemroy = "1GiB"\ncell_timeout = "soon"\n[files]\nallow = "*.csv"\n[Agent]')
    assert set(str(raised.value).splitlines()[1:]) == {
        "  cpus: unknown key; did you mean limits.cpus?",
        "  limits.memroy: unknown key; did you mean limits.memory?",
        '  limits.cell_timeout: \'soon\' is not a duration; write one like "30s" or "5m"',
        '  files.allow: must be a list, like ["a", "b"]',
        "  Agent: unknown key; did you mean agent?",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version = 2", "newer fumehood"),
        ("[limits]\nmemory = 2GiB", "line 2.*quotes"),
        ("[limits]\nmemory = 512", 'at least "128MiB"'),
        ('[limits]\nmemory = "1,5 GB"', "not a size"),
        ('[limits]\ndisk = "4GiB"', "less than memory"),
        ("[limits]\ncpus = true", "must be a number"),
        ("[limits]\ncpus = nan", "limits.cpus"),
        ("[limits]\ncell_timeout = 0", "greater than 0"),
        ('[sandbox]\nbackend = "none"', "must be 'auto', 'docker'"),
        (
            '[model]\napi_key = "${NOT_SET_ANYWHERE}"',
            "model.api_key: the environment variable NOT_SET_ANYWHERE",
        ),
        ("version = 1".encode("utf-16"), "Save it as UTF-8"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("#" * 2**21, "too large"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_name_the_fix(load, content, message):
    with pytest.raises(PolicyError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("written", "size"), [("1GiB", 2**30), ("1 gb", 10**9), ("1.5G", 3 * 2**29), ("512Mi", 2**29)]
)
def test_sizes_as_people_write_them(load, written, size):
    assert load(f'\ufeff[limits]\r\nmemory = "{written}"\r\n').limits.memory == size


def test_variables_are_filled_in_as_text_and_keys_stay_hidden(load, monkeypatch):
    monkeypatch.setenv("THE_KEY", 'sk-"1"\n[limits]')
    policy = load('[model]\napi_key = "${THE_KEY}"\n[agent]\ninstructions = "Write $${THE_KEY}."')
    assert (policy.model.api_key, policy.agent.instructions) == ('sk-"1"\n[limits]', "Write ${THE_KEY}.")
    assert "sk-" not in repr(policy)


def test_a_missing_file_and_a_path_in_place_of_a_policy(tmp_path):
    with pytest.raises(PolicyError, match="No such file"):
        Policy.load(tmp_path / "none.toml")
    with pytest.raises(UsageError, match=r"Policy\.load"):
        Sandbox("policy.toml")


def test_a_policy_is_immutable_and_checked_in_code_too():
    with pytest.raises(ValueError, match="frozen"):
        Policy().limits.memory = 1
    with pytest.raises(PolicyError, match=r"did you mean limits\.memory"):
        Policy(limits={"memroy": 1})
