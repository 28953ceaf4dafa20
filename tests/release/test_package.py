import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fumehood

CHECKOUT = Path(__file__).parents[2]


def test_the_public_names():
    assert set(fumehood.__all__) == {
        *("Agent", "Policy", "Sandbox", "SandboxPool"),
        *("tool", "ToolContext", "ToolError", "Chain"),
        *(
            "FumehoodError",
            "UsageError",
            "PolicyError",
            "FileError",
            "FileDeniedError",
            "SandboxError",
            "ModelError",
        ),
    }
    assert all(getattr(getattr(fumehood, name), "__name__", name) == name for name in fumehood.__all__)


def test_importing_loads_nothing_heavy():
    probe = "import sys, fumehood.cli; print({'docker', 'openai', 'pydantic', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_the_sandbox_knows_no_agent_and_the_guest_no_host():
    for path in (CHECKOUT / "sandbox").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level or not node.module.startswith("fumehood"), path
                depth = path.parts[::-1].index("guest") if "guest" in path.parts else node.level
                assert node.level <= depth, path


@pytest.mark.parametrize("page", ["README.md", "docs/sandbox.md"])
def test_the_examples_in_the_docs_run(page, make_policy):
    examples = re.findall(r"(?s)```python\n(.*?)```", (CHECKOUT / page).read_text("utf-8"))
    printed = subprocess.check_output([sys.executable, "-c", "\n".join(examples)], cwd=CHECKOUT, text=True)
    assert "(1846, " in printed
