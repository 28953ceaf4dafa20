"""Tests `sandbox.system_packages` with R, which is in the image for Docker and on the host for bubblewrap."""

import io
import os
import shutil

import pytest
from PIL import Image

from fumehood import Policy, Sandbox, SandboxError
from support import ok

BACKENDS = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("docker", "bubblewrap")]


@pytest.fixture(scope="module", params=BACKENDS)
def policy(request):
    if request.param == "bubblewrap" and not shutil.which("Rscript") and not os.environ.get("CI"):
        pytest.skip("R is not installed")
    sandbox = {"backend": request.param, "system_packages": ["r-base-core"]}
    return Policy(sandbox=sandbox, commands={"allow": []}, roles={"guest": {"commands": {"allow": []}}})


@pytest.fixture(scope="module")
def box(policy):
    with Sandbox(policy) as sandbox:
        yield sandbox


def test_one_line_of_policy_runs_r(box):
    result = ok(box, "cat(round(coef(lm(mpg ~ wt, mtcars)), 2), Sys.timezone())", language="r")
    assert (result.stdout.strip(), result.stderr, result.notes) == ("37.29 -5.34 UTC", "", [])


def test_plots_draw_letters(box):
    def draw(text):
        ok(box, f'png("t.png"); plot.new(); text(0.5, 0.5, "{text}", cex = 8); dev.off()', language="r")
        return Image.open(io.BytesIO(box.download("t.png"))).convert("L").histogram()[0]

    # With no font, each letter would be nothing, or a box with its number.
    assert 0 < 2 * draw("i") < draw("W")
    assert 0 < 3 * draw("一") < draw("國")


def test_the_dependencies_programs_may_not_start(box):
    assert ok(box, "import shutil; print(shutil.which('unzip'))").stdout == "/usr/bin/unzip\n"
    assert box.run("!unzip -v").status == "denied"


def test_a_role_with_its_own_list_cannot_start_r(policy):
    with Sandbox(policy, role="guest") as box:
        assert box.run("!Rscript --version").status == "denied"


@pytest.mark.parametrize("policy", BACKENDS[1:], indirect=True)
def test_the_hosts_own_settings_stay_out(box):
    assert os.path.exists("/etc/R/Renviron.site")
    listed = ok(box, "import os; print(*sorted(os.listdir('/etc/R') + os.listdir('/usr/share')))").stdout
    assert set(listed.split()) <= {"R", "Renviron", "ldpaths", "fontconfig", "fonts", "zoneinfo"}
    assert "Read-only" in box.run("open('/usr/share/R/new', 'w')").for_model()


@pytest.mark.bubblewrap
def test_a_package_that_the_host_lacks_names_the_command():
    with pytest.raises(SandboxError, match=r"lacks r-base-cor\. Run: .*apt-get install r-base-cor$"):
        Sandbox(Policy(sandbox={"backend": "bubblewrap", "system_packages": ["bash", "r-base-cor"]}))
