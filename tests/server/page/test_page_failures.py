"""What the page says when the server is not as it should be."""

import signal

import pytest
from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from server.page.visiting import WAITING


@pytest.fixture(scope="module")
def server(make_server, model):
    """It starts with no model."""
    proxy = {"trusted": ["127.0.0.1"], "user_header": "X-Forwarded-User"}
    settings = {"proxy": proxy, "warm_sandboxes": 0, "quotas": {"daily_tokens": 100_000}}
    with make_server(server=settings) as server:
        yield server


def test_someone_whom_the_proxy_signed_on_needs_no_key(visit):
    person = visit(extra_http_headers={"X-Forwarded-User": "mei"})
    person.page.goto(person.server.url)
    expect(person.page.locator(".who")).to_have_text("mei")
    expect(person.button("Sign out")).to_have_count(0)


def test_no_model_then_no_server_then_a_dropped_stream_then_no_tokens(visit, server, model):
    person = visit().enter()
    page, problem = person.page, person.page.locator(".composer .danger")
    expect(page.locator(".composer .warning")).to_contain_text("No model is configured.")
    person.send("Wait.")
    expect(problem).to_contain_text("no model to ask")

    server.stop()
    person.button("Send").click()
    expect(problem).to_contain_text("The server cannot be reached.")
    expect(page.locator(".banner")).to_be_visible()
    expect(person.box).to_have_value("Wait.")
    section = model.section
    server.environment |= {
        "FUMEHOOD_MODEL": section["name"],
        "OPENAI_BASE_URL": section["base_url"],
        "OPENAI_API_KEY": section["api_key"],
    }
    server.start()
    expect(page.locator(".model")).to_have_text("scripted")
    expect(page.locator(".banner, .notice").locator("visible=true")).to_have_count(0)

    person.send("Wait.", Reply(code=WAITING))
    expect(page.locator(".printed")).to_have_text("begun")
    server.stop(signal.SIGKILL)
    expect(problem).to_contain_text("The connection dropped.")
    expect(page.locator(".printed")).to_have_text("begun")
    server.start()
    expect(page.locator(".turn .notice")).to_contain_text("No answer.")

    person.ask("Go on.", Reply(text="Done.", usage=(100_000, 1)))
    expect(page.get_by_role("status")).to_contain_text("Waking the sandbox")
    expect(page.locator(".turn .notice").last).to_contain_text("may not have come back as it was")
    expect(page.locator(".turn .notice").last).to_contain_text("Cell 1 was not run again")
    person.send("One more.")
    expect(problem).to_contain_text("A limit was reached.")
    expect(problem).to_contain_text("You can try again in")
    expect(person.box).to_have_value("One more.")
