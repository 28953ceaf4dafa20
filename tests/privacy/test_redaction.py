import pytest

from fumehood import Policy, PolicyError
from fumehood.privacy import redaction
from fumehood.privacy.redaction import Redactor


def redactor(*patterns, secrets=()):
    return Redactor(Policy(privacy={"redact": patterns}), secrets)


@pytest.mark.parametrize(
    ("patterns", "secrets", "text", "expected"),
    [
        ([], ["p@ss word"], "p@ss word p%40ss%20word p%40ss+word", "X X X"),
        ([], ["root"], "the root of db://ann:root@host", "the root of db://annXhost"),
        ([r"\d{4}"], ["ab1234cd"], "ab1234cd, 5678", "X, X"),
        (["abc", "cde"], [], "abcde f", "X f"),
        (["(?i)top", r"(.)\1"], [], "TOP wheel", "X whXl"),
        (["z*"], [], "plain", "plain"),
    ],
)
def test_text(patterns, secrets, text, expected):
    assert redactor(*patterns, secrets=secrets).text(text) == expected.replace("X", "[redacted]")


def test_hidden_keys_do_not_overwrite_each_other():
    hidden = redactor(r"\d+").value({"1": ["a2"], "3": 4})
    assert hidden == {"[redacted]": ["a[redacted]"], "[redacted] 2": 4}


def test_a_text_that_a_pattern_cannot_finish_is_hidden_whole(monkeypatch):
    monkeypatch.setattr(redaction, "_SECONDS_PER_PATTERN", 0.05)
    assert "took too long" in redactor(r"(a|aa)+b\1").text("a" * 5000 + "cb")


def test_a_wrong_pattern_stops_the_start():
    with pytest.raises(PolicyError, match=r"privacy\.redact.*not a regular expression"):
        redactor("(")
