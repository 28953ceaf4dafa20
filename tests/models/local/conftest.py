import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny():
    """The GGUF file of a real model that is too small to be useful."""
    script = Path(__file__).parents[3] / "scripts/convert_model.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Beside other tests, the engine's threads would only wait for each other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_THREAD_LIMIT", "1")
        yield
