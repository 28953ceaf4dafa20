"""Tests the libraries that write files, XGBoost and tqdm, as a cell finds them."""

import pytest

from fumehood import Sandbox

CRASH = "import ctypes; ctypes.string_at(0)"
PDF = """
import io, pdfplumber, pypdf, pypdfium2
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import Canvas

def written(font, text):
    canvas = Canvas(file := io.BytesIO(), pagesize=(400, 40))
    canvas.setFont(font, 20)
    canvas.drawString(5, 10, text)
    canvas.save()
    return file

def picture(font, text):
    return pypdfium2.PdfDocument(written(font, text).getvalue())[0].render().to_numpy()
"""


@pytest.fixture(scope="module")
def box(make_policy):
    with Sandbox(make_policy()) as box:
        yield box


def ok(box, code):
    result = box.run(code)
    assert result.ok, result.for_model()
    return result


def test_nothing_for_these_is_loaded_at_the_start(make_policy):
    names = "reportlab|pptx|docx|openpyxl|xlsxwriter|formul|tqdm|xgboost|plotly|guides|pdf_fonts|office"
    with Sandbox(make_policy()) as box:
        assert ok(box, f"import re, sys; [n for n in sys.modules if re.search({names!r}, n)]").text == "[]"
        ok(box, "import openpyxl; openpyxl.Workbook().save('plain.xlsx')")
        assert ok(box, "'_fumehood.formulas.values' in sys.modules").text == "False"


@pytest.mark.parametrize(
    "font",
    [
        "'Helvetica'",
        "'Times-BoldItalic'",
        "'Courier'",
        "pdfmetrics.registerFont(TTFont('Hei', 'simhei.ttf')) or 'Hei'",
        "pdfmetrics.registerFont(TTFont('Noto', '/opt/fumehood/fonts/NotoSansCJK-Regular.ttc')) or 'Noto'",
        "pdfmetrics.registerFont(UnicodeCIDFont('STSong-Light')) or 'STSong-Light'",
    ],
)
def test_a_pdf_embeds_its_font_draws_chinese_and_can_be_searched(box, font):
    check = """
text = "华东 Łódź 매출 ≥ 12% 😀"
[page] = pypdf.PdfReader(written(font, text)).pages
assert page.extract_text().strip() == text
assert all("/FontFile2" in each["/FontDescriptor"] for each in page["/Resources"]["/Font"].values())
ink = [(picture(font, each) < 128).sum() for each in " 一三霸"]
assert 0 == ink[0] < ink[1] < ink[2] < ink[3], ink"""
    ok(box, f"{PDF}\nfont = {font}\n{check}")


def test_a_long_chinese_paragraph_fills_its_lines_and_can_be_bold(box):
    check = """
from reportlab.platypus import Paragraph, SimpleDocTemplate
text = "".join(f"{chr(0x4E00 + n)}{chr(0x5E00 + n)}，" + " " * (n % 25 == 0) for n in range(2000))
SimpleDocTemplate(file := io.BytesIO()).build([Paragraph(text)])
lines = [line for page in pdfplumber.open(file).pages for line in page.extract_text().splitlines()]
assert "".join(lines).replace(" ", "") == text.replace(" ", "")
assert min(map(len, lines[:-1])) > 40 and not any(line.startswith("，") for line in lines)
assert (picture("Helvetica-Bold", "华") < 128).sum() > (picture("Helvetica", "华") < 128).sum()"""
    ok(box, PDF + check)


@pytest.mark.parametrize(("text", "is_marked"), [("华东收入", True), ("東京の売上", False), ("East", False)])
def test_chinese_is_marked_as_such_in_documents_and_slides(box, text, is_marked):
    code = f"""
import docx, io, pptx, zipfile
document, deck = docx.Document(), pptx.Presentation()
document.add_paragraph({text!r})
deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = {text!r}
for made, part in ((document, "word/settings.xml"), (deck, "ppt/slides/slide1.xml")):
    made.save(file := io.BytesIO())
    print(b'"zh-CN"' in zipfile.ZipFile(file).read(part))"""
    assert ok(box, code).stdout.split() == [str(is_marked)] * 2


def test_networkx_and_xgboost_draw_chinese(box):
    code = """
import matplotlib.pyplot as plt, networkx as nx, pandas as pd, xgboost as xgb
nx.draw(nx.Graph([("北京", "上海")]), with_labels=True)
model = xgb.XGBRegressor(n_estimators=2).fit(pd.DataFrame({"成本": range(50)}), list(range(50)))
xgb.plot_importance(model);"""
    result = ok(box, code)
    assert len(result.displays) == 2 and result.stderr == ""  # A missing glyph is a warning.
    assert "Graphviz is not installed" in box.run("xgb.plot_tree(model)").notes[0]


def test_xgboost_works_after_a_rollback_and_from_a_snapshot(make_policy):
    setup = """
import numpy as np, xgboost as xgb
x = np.random.rand(5000, 8)
def fit():
    return xgb.XGBRegressor(n_estimators=5, n_jobs=2).fit(x, x.sum(axis=1))
model = fit()
before = model.predict(x)"""
    same = "assert (model.predict(x) == before).all() and np.allclose(fit().predict(x), before)"
    with Sandbox(make_policy()) as box:
        ok(box, setup)
        for _ in range(2):
            assert box.run(f"fit(); {CRASH}").state == "rolled_back"
            ok(box, same)
        with box.fork() as other:
            ok(other, same)


@pytest.mark.parametrize("module", ["tqdm", "tqdm.auto", "tqdm.notebook"])
def test_a_progress_bar_is_one_line_and_leaves_no_thread(box, module):
    code = f"from {module} import tqdm\nfor _ in tqdm(range(500), desc='进度', mininterval=0): pass"
    result = ok(box, f"{code}\nimport threading; print([each.name for each in threading.enumerate()])")
    [line] = result.stderr.splitlines()
    assert line.startswith("进度: 100%") and "Thread-" not in result.stdout


def test_a_crash_while_a_bar_is_drawn_does_not_block_the_next(box):
    ok(box, "from tqdm import tqdm; list(tqdm(range(3)))")
    assert box.run(f"tqdm.get_lock().acquire(); {CRASH}").state == "rolled_back"
    assert box.run("list(tqdm(range(3)))", timeout=20).text == "[0, 1, 2]"


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("import plotly.express as px; px.bar(y=[1]).write_image('a.png')", "matplotlib for a picture"),
        ("from fpdf import FPDF", "Use reportlab"),
        (
            "import pptx; d = pptx.Presentation(); t = d.slides.add_slide(d.slide_layouts[0]).shapes.title\n"
            "t.text = 'a'; t.text_frame.fit_text()",
            "fit_text does not work",
        ),
    ],
)
def test_what_cannot_work_here_has_a_hint(box, code, hint):
    assert hint in " ".join(box.run(code).notes)
