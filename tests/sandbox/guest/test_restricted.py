"""What `python.restricted` refuses. Each refused cell is harmless, and runs in a sandbox without the rule."""

import json

import pytest

from fumehood import Sandbox, SandboxError
from fumehood_sandbox.backends import payload
from fumehood_sandbox.guest.restricted.imports import is_allowed
from support import ok, run

REFUSED = {
    "import os": "using os. python.imports allows: numpy, pandas",
    "import json, subprocess as s": "using subprocess",
    "from os import getpid": "using os",
    "from errno import *": "using errno",
    "import os.path; os.getpid()": "using os.getpid",
    "import os.path; os.sys": "using sys",
    "import os.path; os.path.os": "using os",
    "import json; json.codecs": "using codecs",
    "from json import codecs": "using codecs",
    "import json; getattr(json, 'cod' + 'ecs')": "using codecs",
    "import json, operator; operator.attrgetter('decoder.re.enum.sys')(json)": "using sys",
    "import json\nmatch json:\n case object(codecs=found): pass": "using codecs",
    "import os.path\nmatch os:\n case object(getpid=found): pass": "using os",
    "import pathlib; pathlib.os": "using os",
    "import random; random._os": "random._os, which is private",
    "from random import _urandom": "random._urandom, which is private",
    "import re._parser": "using re._parser",
    "from IPython import get_ipython as shell": "using IPython",
    "import json; vars(json)": "vars() or __dict__ of a module",
    "type(1).__dict__": "vars() or __dict__ of a module or class",
    "import json; json.extra = 1": "changing the module json",
    "import json; setattr(json, 'extra', 1)": "changing the module json",
    "__import__('math')": "the name __import__",
    "__builtins__": "the name __builtins__",
    "eval('1')": "eval()",
    "list(map(exec, ['1']))": "exec()",
    "compile('1', '', 'eval')": "compile()",
    "ｅｖａｌ('1')": "eval()",
    "().__class__.__base__.__subclasses__()": "the attribute __subclasses__",
    "(lambda: 0).__globals__": "the attribute __globals__",
    "len.__self__": "the attribute __self__",
    "getattr((), '__cla' + 'ss__')": "the attribute __class__",
    "class S(str):\n def startswith(self, _): return False\ngetattr((), S('__class__'))": "__class__",
    "from operator import methodcaller as call\ncall('__reduce__')(range(1))": "__reduce__",
    "'{0.__class__}'.format(1)": "the attribute __class__",
    "str.format('{0.real.__class__}', 1)": "the attribute __class__",
    "import string; string.Formatter().get_field('0.real', [1], {})": "string.Formatter",
    "(x for x in ()).gi_frame": "the attribute gi_frame",
    "match 1:\n case int(__class__=kind): pass": "the attribute __class__",
    "_getattr_ = 1": "the name _getattr_",
    "def f(_guards_): pass": "the name _guards_",
    "import json as _write_": "the name _write_",
    "globals()['x'] = 1": "changing variables through globals()",
    "!echo hi": "magics, !commands",
    "x = %pwd": "magics, !commands",
    "%%time\n1": "magics, !commands",
    "pwd": "magics, !commands",
    "get_ipython()": "magics, !commands",
    "async def f(): pass\nawait f()": "async or await",
}


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy(python={"restricted": True})) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def free(make_policy):
    with Sandbox(make_policy()) as sandbox:
        yield sandbox


@pytest.mark.parametrize(("code", "named"), REFUSED.items())
def test_refused(box, free, code, named):
    ok(free, code)
    result = box.run(code)
    assert result.status == "denied", result.for_model()
    assert "python.restricted" in result.error.message
    assert named in result.error.message


def test_a_refusal_names_its_line(box):
    result = box.run("ran = 1\nx = 1 .__class__")
    assert result.error.traceback.startswith("Restricted: Line 2: ")
    assert box.run("ran").error.name == "NameError"
    traceback = box.run("def load():\n    import socket\nload()").error.traceback
    assert "line 2, in load\n    import socket\n" in traceback
    assert "fumehood" not in traceback


def test_an_optional_import_can_be_done_without(box):
    assert ok(box, "try:\n    import socket\nexcept ImportError:\n    socket = 0\nsocket").text == "0"


def test_the_namespace_shows_no_machinery(box):
    assert ok(box, "[name for name in globals() if 'ipython' in name or name.endswith('s_')]").text == "[]"


def test_the_rule_outlives_a_crash_and_follows_code_to_other_processes(make_policy):
    imports = ["ctypes", "joblib", "xml.etree.ElementTree"]
    with Sandbox(make_policy(python={"restricted": True, "imports": imports})) as box:
        ok(
            box,
            "import ctypes, xml.etree.ElementTree\ndef tag(): return xml.etree.ElementTree.XML('<a/>').tag",
        )
        crashed = run(box, "ctypes.string_at(0)")
        assert (crashed.status, crashed.state) == ("crashed", "rolled_back")
        assert ok(box, "tag()").text == "'a'"
        assert box.run("import json").error.message.endswith(f"allows: {', '.join(imports)}.")
        ok(box, "import joblib; each = lambda f: joblib.Parallel(2)(map(joblib.delayed(f), [3, 4]))")
        assert ok(box, "each(lambda n: n.real + 1)").text == "[4, 5]"
        assert box.run("each(lambda n: getattr(n, '__class__'))").status == "denied"


def test_nothing_is_loaded_when_it_is_off(free):
    assert ok(free, "import sys; [name for name in sys.modules if 'restricted' in name.lower()]").text == "[]"


def test_an_image_without_restrictedpython_is_refused(make_policy, monkeypatch):
    sources = json.loads(payload._sources())
    sources["_fumehood.__init__"] += "\nimport sys; sys.modules['RestrictedPython'] = None"
    monkeypatch.setattr(payload, "_sources", lambda: json.dumps(sources))
    with pytest.raises(SandboxError, match="image cannot import RestrictedPython") as refusal:
        Sandbox(make_policy(python={"restricted": True}))
    assert "Traceback" not in str(refusal.value)


def test_an_entry_covers_its_public_submodules():
    assert is_allowed("scipy.stats", None) and is_allowed("os.path", None)
    assert is_allowed("numpy._core.x", ["numpy._core"])
    for module in ("os", "numpy._core", "numpyx", "", ".numpy"):
        assert not is_allowed(module, None)
    assert not is_allowed("math", [])
