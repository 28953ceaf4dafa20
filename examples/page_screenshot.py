"""Makes docs/page.png again: the web page, after a real run on sales.csv with a scripted model.

It needs playwright and Chromium, as the tests do.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from fumehood.models.scripted import Reply, ScriptedServer
from fumehood.server.auth.keys import Keys

HERE = Path(__file__).resolve().parent
PICTURE = HERE.parent / "docs" / "page.png"
POLICY = '[server]\naccept_partial = ["memory", "swap", "cpus", "processes", "commands", "system calls"]\n'
READ = 'import pandas as pd\n\nsales = pd.read_csv("sales.csv")\n'
EARLIER = {
    "How many orders have no channel?": "sales.channel.isna().sum()",
    "Do larger discounts go with larger orders?": "sales.groupby('discount').units.mean()",
    "Which product sells the most units?": "sales.groupby('product').units.sum()",
}
QUESTION = "Which region's revenue grew fastest from 2024 to 2025?"
TABLE = """\
# Revenue by region and year
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"])
revenue = sales.pivot_table("revenue", "region", sales.date.dt.year, aggfunc="sum")
revenue["growth %"] = (revenue[2025] / revenue[2024] - 1) * 100
revenue = revenue.sort_values("growth %", ascending=False)
revenue.round(1)"""
CHART = """\
# Chart the two years side by side
import matplotlib.pyplot as plt

axes = revenue[[2024, 2025]].plot.bar(figsize=(9, 2.7), rot=0, color=["#c3cfcd", "#0f6e66"], width=0.7)
axes.bar_label(axes.containers[1], [f"{growth:+.1f}%" for growth in revenue["growth %"]], padding=3)
axes.set_xlabel("")
axes.yaxis.set_major_formatter("${x:,.0f}")
axes.spines[["top", "right"]].set_visible(False)
axes.margins(y=0.15)
axes.legend(frameon=False, ncols=2, loc="upper right")
plt.savefig("revenue_by_region.png", dpi=160, bbox_inches="tight")
plt.close()"""
ANSWER = """\
**East grew fastest.** Its revenue rose 91.2%, from $62,361 to $119,231. Only South shrank.

| Region | 2024 | 2025 | Growth |
|---|---|---|---|
| East | $62,361 | $119,231 | +91.2% |
| West | $109,501 | $141,003 | +28.8% |
| North | $98,745 | $100,113 | +1.4% |
| South | $95,198 | $82,208 | -13.6% |
"""


def ask(page: Page, question: str) -> None:
    page.get_by_role("button", name="New conversation").click()
    page.set_input_files("input[type=file]", HERE / "sales.csv")
    page.get_by_label("Your question").fill(question)
    page.keyboard.press("Enter")
    page.wait_for_selector(".answer", timeout=600_000)  # The first use builds the image.


def photograph(link: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 960}, device_scale_factor=1.5, locale="en")
        page.goto(link)
        for question in [*EARLIER, QUESTION]:
            ask(page, question)
        expect(page.locator(".unverified"), "The outputs have changed. Correct ANSWER.").to_have_count(0)
        expect(page.locator("nav a")).to_have_count(len(EARLIER) + 1)
        page.wait_for_selector(".chart img[src]")
        page.get_by_role("heading", level=1).click()
        page.screenshot(path=PICTURE)


def main(home: str) -> None:
    replies = [
        each for code in EARLIER.values() for each in (Reply(code=READ + code), Reply(text="See above."))
    ]
    (policy := Path(home, "policy.toml")).write_text(POLICY)
    key = Keys().add("analyst")
    with ScriptedServer([*replies, Reply(code=TABLE), Reply(code=CHART), Reply(text=ANSWER)]) as model:
        options = [
            "--port",
            "0",
            "--policy",
            str(policy),
            "--model",
            "scripted",
            "--base-url",
            model.base_url,
        ]
        command = [sys.executable, "-m", "fumehood", "serve", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(word for word in server.stdout.readline().split() if word.startswith("http"))
                photograph(f"{address.rpartition('/')[0]}/#token={key}")
            finally:
                server.terminate()
    print(f"Wrote {PICTURE}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FUMEHOOD_HOME"]:
        main(os.environ["FUMEHOOD_HOME"])
