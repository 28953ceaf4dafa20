"""Tests interactive charts in Chromium, in the page and in the HTML report."""

import importlib.resources
import io
import json

import PIL.Image
import pytest
from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from fumehood_sandbox.guest.layout import PLOTLY_TYPE
from server.page.visiting import DONE, PHONE
from support import eventually

BAR = {
    "data": [{"type": "bar", "x": ["华东", "West"], "y": [1250, 830]}],
    "layout": {"title": {"text": "销售额"}},
}
LIBRARY = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"
# What a script could try, if a figure ever got one to run. It returns what it could read.
PROBE = """async (address) => {
  const attempt = async (action) => { try { return String(await action()); } catch { return ""; } };
  const read = [
    await attempt(() => JSON.stringify([{...localStorage}, {...sessionStorage}])),
    await attempt(() => JSON.stringify([{...parent.localStorage}, {...parent.sessionStorage}])),
    await attempt(() => parent.document.title),
  ];
  await attempt(() => fetch(`${address}/fetch`, {mode: "no-cors"}));
  await attempt(() => Object.assign(new Image(), {src: `${address}/picture`}).decode());
  await attempt(() => new FontFace("f", `url(${address}/font)`).load());
  await attempt(() => import(`${address}/script`));
  await attempt(() => open(`${address}/popup`));
  return read.join("");
}"""
PROBED = {"/fetch", "/picture", "/font", "/script", "/popup"}


def hostile(address):
    """Figures that name an address, by the path that each asks for."""

    def pictured(name):
        return {"images": [{"name": name, "source": f"{address}/{name}", "sizex": 1, "sizey": 1, "y": 1}]}

    def titled(text):
        return {**BAR, "layout": {"title": {"text": text}}}

    def mapped(**trace):
        return {"data": [trace], "layout": {"map": {"style": f"{address}/tiles"}}, "config": config}

    config = {"topojsonURL": f"{address}/", "plotlyServerURL": address, "showSendToCloud": True}
    # No one string holds this link.
    parts = {"text": [f'a href="{address}/built" target="_self"'], "texttemplate": "<%{text}>LINK</a>"}
    return {
        "/layout": {**BAR, "layout": pictured("layout")},
        "/template": {
            **BAR,
            "layout": {"paper_bgcolor": "red", "template": {"layout": pictured("template")}},
        },
        "/geojson": mapped(type="choropleth", locations=["FRA"], z=[1], geojson=f"{address}/geojson"),
        "/world_110m.json": mapped(type="scattergeo", lat=[1], lon=[1]),
        "/tiles": mapped(type="scattermap", lat=[1], lon=[1]),
        "/style": titled(f'<span style="cursor:url({address}/style),auto">Styled</span>'),
        "/link": titled(f'<a href="{address}/link" target="_self">LINK</a>'),
        "/built": {"data": [{"type": "scatter", "mode": "text", "y": [1], **parts}]},
    }


def show(person, *figures):
    code = f"for figure in {list(figures)!r}:\n    display({{{PLOTLY_TYPE!r}: figure}}, raw=True)"
    person.enter().ask("Chart it.", Reply(code=code), DONE)
    expect(person.page.locator(".reply > .chart .interactive")).to_have_count(len(figures))


def frame_of(place, state="drawn"):
    place.scroll_into_view_if_needed()
    expect(place).to_have_attribute("data-state", state)
    return place.locator("iframe").element_handle().content_frame()


def click_link(page, frame):
    for link in frame.get_by_text("LINK").all()[:1]:
        box = link.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def open_report(person, folder):
    """Export the conversation, and open the report from the disk."""
    (conversation,) = person.client.get("/v1/conversations").json()["conversations"]
    report = person.client.get(f"/v1/conversations/{conversation['id']}/export?format=html")
    (folder / "report.html").write_bytes(report.content)
    person.page.goto((folder / "report.html").as_uri())
    return report.text


def reached(page, listener, *paths):
    eventually(lambda: page.wait_for_timeout(20) or set(paths) <= listener.asked, 60)


def test_without_isolation_the_figures_reach_the_listener(browser, listener):
    with browser.new_context() as context:
        page = context.new_page()
        for path, figure in hostile(listener.url).items():
            page.goto(listener.url)
            listener.asked.clear()
            page.add_script_tag(path=str(LIBRARY))
            page.evaluate("figure => void Plotly.newPlot(document.body, figure)", figure)
            if path in ("/link", "/built"):
                page.get_by_text("LINK").first.wait_for()
                click_link(page, page)
                page.wait_for_url(listener.url + path)
            reached(page, listener, path)


def test_without_its_policy_the_frame_reaches_the_listener(visit, listener, tmp_path):
    person = visit(bypass_csp=True)
    page = person.page
    show(person, hostile(listener.url)["/layout"])
    frame_of(page.locator(".reply > .chart .interactive"))
    reached(page, listener, "/layout")
    # Outside the frame, the probe also reads the key.
    assert person.client.token in page.evaluate(PROBE, listener.url)
    reached(page, listener, *PROBED)

    listener.asked.clear()
    open_report(person, tmp_path)
    frame = frame_of(page.locator(".interactive"))
    frame.evaluate("address => { location = address }", f"{listener.url}/self")
    reached(page, listener, "/layout", "/self")
    person.errors.clear()


@pytest.mark.parametrize("where", ["page", "report"])
def test_a_chart_reaches_neither_the_network_nor_the_key(visit, listener, tmp_path, where):
    connections, person, figures = [], visit(), hostile(listener.url)
    listener.verify_request = lambda _, client: connections.append(client) or True
    show(person, *figures.values())
    if where == "report":
        assert open_report(person, tmp_path).count("* plotly.js v") == 1
    page = person.page
    places = page.locator(".reply > .chart .interactive" if where == "page" else ".interactive")
    for path, place in zip(figures, places.all(), strict=True):
        frame = frame_of(place, "failed" if path in ("/geojson", "/tiles") else "drawn")
        click_link(page, frame)
        if path not in ("/link", "/built", "/style"):
            expect(frame.locator("#note")).to_contain_text("network")
        assert frame.locator("a[*|href], [data-title*=Share]").count() == 0

    assert frame.evaluate(PROBE, listener.url) == ""
    with pytest.raises(Exception, match="SecurityError"):
        frame.evaluate("address => { top.location = address }", f"{listener.url}/top")
    assert connections == []
    # Chromium connects ahead for a navigation, even one that it then refuses. Only a script can begin one.
    with page.expect_event("framenavigated"):
        frame.evaluate("address => { location = address }", f"{listener.url}/self")
    assert listener.asked == set()
    person.errors.clear()  # The browser reports each refusal.


def test_a_chart_is_explored_enlarged_and_saved(visit):
    person = visit()
    page, code = person.page, f"import plotly.graph_objects as go\ngo.Figure({BAR!r})"
    person.enter().ask("Chart it.", Reply(code=code), Reply(text="West sold 830."))
    place = page.locator(".reply > .chart .interactive")
    frame = frame_of(place)
    expect(place.locator("iframe")).to_have_attribute("title", "销售额")
    frame.locator(".bars .point").first.hover(force=True)
    expect(frame.locator(".hovertext")).to_contain_text("1250")

    paper = frame.locator(".main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(paper).to_have_css("background-color", "rgb(22, 25, 27)")

    name, content = person.download(person.button("Download figure-1 as a picture"))
    picture = PIL.Image.open(io.BytesIO(content)).convert("RGB")
    assert (name, picture.size, picture.getpixel((0, 0))) == ("figure-1.png", (2000, 1120), (255, 255, 255))
    assert picture.getpixel((600, 800)) == (0x63, 0x6E, 0xFA)

    page.locator("figcaption .icon-expand").click()
    large = frame_of(page.locator("dialog .interactive"))
    assert large.locator(".main-svg").first.bounding_box()["width"] > 1.3 * paper.bounding_box()["width"]
    large.locator("body").click()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)

    page.set_viewport_size(PHONE["viewport"])
    frame.wait_for_function("document.querySelector('.main-svg').clientWidth < 360")
    assert person.overflows() == []


def test_only_the_charts_in_view_are_drawn_and_a_damaged_one_says_so(visit):
    person = visit(locale="zh-CN", **PHONE)
    figures = [{**BAR, "layout": {"title": {"text": f"Chart {number}"}}} for number in range(7)]
    show(person, *figures, {"data": "none"})
    places = person.page.locator(".reply > .chart .interactive")
    expect(frame_of(places.last, "failed").locator("#note")).to_contain_text("已损坏")
    for number in (*range(7), 0):
        expect(frame_of(places.nth(number)).locator(".gtitle")).to_have_text(f"Chart {number}")
        assert person.page.locator("iframe").count() <= 6


def test_a_report_has_plotly_only_for_a_chart_and_shows_its_data_without_scripts(visit, browser, tmp_path):
    person = visit().enter()
    person.ask("Nothing.", DONE)
    assert "<script" not in open_report(person, tmp_path)

    person = visit()
    show(person, json.loads(json.dumps(BAR).replace("West", "</script></template><b>")))
    open_report(person, tmp_path)
    expect(frame_of(person.page.locator(".interactive")).locator(".bars .point")).to_have_count(2)
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(person.page.url)
        expect(page.locator(".interactive").get_by_text("1250")).to_be_visible()
