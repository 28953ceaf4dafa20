"""The image and the bubblewrap environment hold the same things, at the same paths."""

import json

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fumehood_sandbox.image.builds import recipe
from fumehood_sandbox.policy import SandboxSection

DEFAULT = SandboxSection()

USE_EVERYTHING = """
import io, os, shutil, warnings
os.environ["HOME"] = "/tmp"
os.environ["MPLCONFIGDIR"] = shutil.copytree("/opt/fumehood/matplotlib", "/tmp/mpl")
[cache] = [f"/tmp/mpl/{name}" for name in os.listdir("/tmp/mpl")]
written = os.stat(cache).st_mtime_ns

import IPython, docx, duckdb, matplotlib_inline, pypdf, sympy, threadpoolctl, xlrd, zoneinfo, sqlite3
import bs4, formualizer, lxml.html, networkx, pdfplumber, plotly, pptx, pyreadstat, reportlab
import tqdm, xgboost, yaml
import matplotlib.pyplot as plt, pandas as pd, seaborn as sns, statsmodels.formula.api as smf
from matplotlib import font_manager
from PIL import Image
from scipy import stats
from sklearn.cluster import KMeans

table = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 4, 6, 9]})
for writer, reader in [("openpyxl", "calamine"), ("xlsxwriter", "openpyxl")]:
    table.to_excel("/tmp/t.xlsx", engine=writer, index=False)
    assert pd.read_excel("/tmp/t.xlsx", engine=reader).equals(table)
table.to_parquet("/tmp/t.parquet")
assert duckdb.sql("select sum(y) from '/tmp/t.parquet'").fetchone() == (21,)
assert "|" in table.to_markdown() and "<table" in table.style.to_html()
assert abs(smf.ols("y ~ x", table).fit().params["x"] - stats.linregress(table.x, table.y).slope) < 1e-9
assert len(set(KMeans(2).fit_predict(table))) == 2
assert sympy.diff(sympy.Symbol("x") ** 2) == 2 * sympy.Symbol("x")
docx.Document().save("/tmp/t.docx")
pptx.Presentation().save("/tmp/t.pptx")
assert bs4.BeautifulSoup(table.to_html(), "lxml").td.text == "1" and yaml.safe_load("区: 1") == {"区": 1}
assert len(xgboost.XGBRegressor(n_estimators=1).fit(table, table.y).predict(table)) == 4
pyreadstat.write_sav(table, "/tmp/t.sav")
assert pyreadstat.read_sav("/tmp/t.sav")[0].y.sum() == 21
assert lxml.html.fromstring(table.to_html()).findtext(".//td") == "1"

assert pd.Timestamp("2024-01-01", tz="UTC").tz_convert(zoneinfo.ZoneInfo("Asia/Taipei")).hour == 8
duckdb.sql("set timezone = 'Asia/Shanghai'")
assert duckdb.sql("select timestamptz '2024-01-01 00:00:00+00'").fetchone()[0].hour == 8

assert all(os.path.exists(font.fname) for font in font_manager.fontManager.ttflist)
sns.lineplot(table, x="x", y="y")
warnings.filterwarnings("error", "Glyph")
for family in ("Noto Sans CJK SC", "Noto Sans CJK TC"):
    assert font_manager.findfont(family, fallback_to_default=False).endswith("NotoSansCJK-Regular.ttc")
    plt.title("销售额 銷售額 売上 매출", family=family)
    plt.savefig("/tmp/t.png")
plt.savefig("/tmp/t.pdf")
assert Image.open("/tmp/t.png").size == (640, 480) and len(pypdf.PdfReader("/tmp/t.pdf").pages) == 1
assert pdfplumber.open("/tmp/t.pdf").pages[0].chars
assert os.stat(cache).st_mtime_ns == written, "matplotlib rebuilt its font cache"
print(os.listdir("/opt/fumehood/fonts"))
"""

IMPORT_AND_LIST_COMPILED = """
import os, sys
os.environ["HOME"] = "/tmp"
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[1])))
import asyncio, sqlite3, IPython, pandas, sympy
print([name for name in compiled if os.path.isfile(name)])
"""

DESCRIBE = """
import importlib.metadata, json, os, platform, sys
paths = [os.path.join(top, name) for top, *names in os.walk("/opt/fumehood") for name in sum(names, [])]
print(json.dumps({
    "python": platform.python_version(),
    "versions": {package.name: package.version for package in importlib.metadata.distributions()},
    "private": [path for path in paths if os.stat(path).st_mode & 0o006 != 0o004],
    "places": sys.path + [line.split()[-1] for line in open("/proc/self/maps") if " /" in line],
}))
"""


def test_every_library_works_with_time_zones_and_the_cjk_font(built):
    assert built.run(DEFAULT, USE_EVERYTHING) == "['NotoSansCJK-Regular.ttc']\n"


def test_importing_compiles_nothing(built):
    assert built.run(DEFAULT, IMPORT_AND_LIST_COMPILED) == "[]\n"


def test_the_pinned_versions_are_readable_by_anyone_and_name_no_home(built):
    found = json.loads(built.run(DEFAULT, DESCRIBE))
    lines = recipe("requirements.txt").read_text().splitlines()
    pins = [Requirement(line.rstrip(" \\")) for line in lines if line[0].isalnum()]
    system = {"python_full_version": found["python"], "sys_platform": "linux"}
    wanted = {pin.name: str(pin.specifier) for pin in pins if not pin.marker or pin.marker.evaluate(system)}

    installed = {canonicalize_name(name): f"=={version}" for name, version in found["versions"].items()}
    assert wanted.items() <= installed.items()
    assert found["private"] == []
    assert [place for place in found["places"] if place.startswith(("/root", "/home"))] == []
