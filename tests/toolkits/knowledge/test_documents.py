"""The formats, and what a bad document does to a load."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import Sandbox
from fumehood.toolkits.knowledge.passages import DocumentSection, cut

CHINESE = "员工每年有十五天带薪年假。"
# The libraries that write these formats are in the image, and not on the host.
MAKE = r"""
import docx, pypdf, zipfile
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject as N

def pdf(name, pages, password=None, font={"/Subtype": "/Type1", "/BaseFont": "/Helvetica"}, times=1):
    writer = pypdf.PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(300, 300), DecodedStreamObject()
        content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET\n".encode() * times if text else b"")
        fonts = DictionaryObject({N("/F"): DictionaryObject({N(k): N(v) for k, v in font.items()})})
        page[N("/Resources")] = DictionaryObject({N("/Font"): fonts})
        page.replace_contents(content.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(name)

pdf("terms.pdf", ["Orders ship on Monday.", "", "Refunds take ten days."])
pdf("restricted.pdf", ["Printing is forbidden."], password="")
pdf("locked.pdf", ["Hidden"], password="secret")
pdf("scan.pdf", ["", ""])
pdf("glyphs.pdf", ["ABCDEFGH"], font={"/Subtype": "/Type1", "/Encoding": "/Identity-H"})
pdf("slow.pdf", ["again"], times=1_500_000)

word = docx.Document()
word.add_heading("人事制度", 1), word.add_heading("年假", 2), word.add_paragraph("员工每年有十五天带薪年假。")
word.add_heading("Rates", 2)
cells = word.add_table(1, 2).rows[0].cells
cells[0].text, cells[1].text = "Overtime", "150%"
changed = word.add_paragraph("Sundays are ")._p
for tag, inner, text in (("del", "delText", "unpaid"), ("ins", "t", "doubled")):
    xml = f'<w:{tag} {docx.oxml.ns.nsdecls("w")}><w:r><w:{inner}>{text}</w:{inner}></w:r></w:{tag}>'
    changed.append(docx.oxml.parse_xml(xml))
word.save("staff.docx")

with zipfile.ZipFile("bomb.docx", "w", zipfile.ZIP_DEFLATED) as archive:
    archive.writestr("word/document.xml", "0" * 1000)
    archive.infolist()[0].file_size = 2**30
"""


@pytest.fixture(scope="module")
def made(make_policy):
    with Sandbox(make_policy()) as box:
        result = box.run(MAKE)
        assert result.ok, result.for_model()
        return {file.name: box.download(file.name) for file in result.files}


def reasons(remarks):
    return {Path(remark["source"]).name: remark["reason"] for remark in remarks}


def test_pdf_and_word_give_pages_and_headings(made, write, tools):
    call = tools()
    write({name: made[name] for name in ("terms.pdf", "restricted.pdf")} | {"STAFF.DOCX": made["staff.docx"]})
    report = call("load", sources="docs")
    assert len(report["loaded"]) == 3
    assert reasons(report["warnings"])["terms.pdf"].endswith("left out: 2.")
    [refund] = call("search", query="refund")
    assert (refund["page"], refund["start"], refund["text"]) == (3, 24, "Refunds take ten days.")
    assert call("search", query="带薪")[0]["heading"] == "人事制度 > 年假"
    assert call("search", query="overtime")[0]["text"] == "Rates\n\nOvertime | 150%\n\nSundays are doubled"


def test_bad_documents_are_named_and_the_rest_load(made, write, tools, own_sandbox):
    expected = {
        "bomb.docx": "unpacks to 1,024 MiB",
        "locked.pdf": "encrypted",
        "scan.pdf": "OCR",
        "glyphs.pdf": "OCR",
        "slow.pdf": "limits.cell_timeout",
        "cut.pdf": "damaged",
        "old.docx": "encrypted, or in the old .doc format",
        "empty.txt": "no text",
        "long.txt": "knowledge.max_characters",
        "large.txt": "knowledge.max_size",
        "pipe.txt": "neither a file nor a folder",
    }
    folder = write(
        {name: made[name] for name in made.keys() & expected.keys()}
        | {"cut.pdf": made["terms.pdf"][:200], "old.docx": b"\xd0\xcf\x11\xe0", "empty.txt": " \n"}
        | {"long.txt": "a " * 3000, "large.txt": "a" * 2**21, "zebra.txt": "Zebras are striped."}
    )
    os.mkfifo(folder / "pipe.txt")
    call = tools(
        limits={"cell_timeout": "2s"},
        knowledge={"max_characters": 5000, "max_size": "1MiB"},
        python={"restricted": True},
        tools={"allow": ["knowledge_*"], "deny": ["run_code"]},
    )
    report = call("load", sources="docs")
    assert report["loaded"] == [str(folder / "zebra.txt")]
    failed = reasons(report["failed"])
    assert {name: failed[name] for name, cause in expected.items() if cause not in failed[name]} == {}


def test_markdown_has_headings_and_offsets_into_the_file(write, tools):
    text = "---\ntitle: x\n---\n# Guide\n\n## C#\n```\n# comment\n```\nalpha\n\nLeave\n-----\n\nbeta\n"
    write({"a.md": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()})
    call = tools()
    call("load", sources="docs")
    hits = call("search", query="alpha beta")
    assert {hit["heading"] for hit in hits} == {"Guide > C#", "Guide > Leave"}
    assert all(text[hit["start"] : hit["end"]] == hit["text"] for hit in hits)


def test_html_is_read_as_it_is_seen(write, tools):
    page = (
        "<meta charset=gb2312><script>alpha()</script><H1>价格</H1><table><tr><td>茶<td><p>5&nbsp;元</table>"
    )
    write({"a.htm": (page + "<div>" * 3000 + "喆 R&amp;<b>D</b>").encode("gbk")})
    call = tools()
    call("load", sources="docs")
    [hit] = call("search", query="茶")
    assert (hit["heading"], hit["text"]) == ("价格", "价格\n\n茶 | 5 元\n\n喆 R&D")


@pytest.mark.parametrize(
    ("stored", "named", "is_read"),
    [
        ("utf-16", None, True),
        ("gbk", "GBK", True),
        ("utf-8", "gbk", True),
        ("utf-16-le", "utf-16-le", True),
        ("gbk", None, False),
        ("utf-16-le", None, False),
        ("gbk", "utf-16", False),
    ],
)
def test_text_is_read_right_or_refused(write, tools, stored, named, is_read):
    write({"a.txt": CHINESE.encode(stored)})
    call = tools()
    result = call("load", sources="docs", encoding=named)
    if is_read:
        assert call("search", query="年假")[0]["text"] == CHINESE
    else:
        assert "a.txt: It is not UTF-8" in result.error and "--encoding" in result.error


@given(st.text("ab 字。\n", max_size=600), st.integers(50, 120), st.integers(0, 25))
def test_passages_cover_the_text_and_keep_to_their_size(text, size, overlap):
    covered = set()
    for passage in cut([DocumentSection(text=text, page=None, heading=None)], size, overlap):
        assert 0 < len(passage.text) <= size and text.startswith(passage.text, passage.start)
        covered.update(range(passage.start, passage.start + len(passage.text)))
    assert covered >= {at for at, character in enumerate(text) if not character.isspace()}
