"""The output of a step in the page: its order, its tables and its progress."""

from playwright.sync_api import expect

from fumehood.models.scripted import Reply
from server.page.visiting import DONE

ORDERED = """\
import sys, pandas as pd, matplotlib.pyplot as plt
a = pd.DataFrame({"地区": ["<b>北</b>", None], "share": [0.1 + 0.2, 1 / 3], "id": [2**62 + 1, 7]})
print("2024:"); display(a)
for n in range(3000): sys.stderr.write(f"\\r{n}/3000 done")
plt.figure(figsize=(4, 1.5)); plt.bar(["a", "b"], [1, 2]); plt.show()
print("2025:"); a.to_csv("a.csv")
pd.DataFrame({"n": range(1000)})"""


def test_items_come_in_order_and_a_table_is_drawn_from_its_data(visit):
    person = visit().enter()
    person.ask("Show it.", Reply(code=ORDERED), DONE)
    step = person.page.locator(".step")
    if step.get_attribute("open") is None:
        step.locator("summary").click()
    items = step.locator("[data-item]")
    expect(items).to_contain_text(["2024:", "<b>北</b>", "2999/3000 done", "", "2025:", "999", "a.csv"])
    assert items.evaluate_all("all => all.map(each => each.dataset.item).join('')") == "0123456"
    expect(items.nth(3).locator("img")).to_be_visible()
    expect(items.nth(1).locator("[data-row='0']")).to_have_text(["<b>北</b>", "0.300000", str(2**62 + 1)])
    third = items.nth(1).locator("[data-row='1'][data-column='1']")
    expect(third).to_have_attribute("title", "0.3333333333333333")
    expect(items.nth(5).locator("tbody tr").nth(6).locator("th, [data-row='5']")).to_have_text(["995", "995"])
    expect(items.nth(5).locator(".note")).to_have_text("1,000 rows × 1 column")


def test_a_running_cell_shows_its_order_and_one_line_of_progress(visit):
    person = visit().enter()
    code = (
        "import sys, time\nprint('one'); display([2]); print('three')\n"
        "for n in range(300): print(f'{n} done', end='\\r', file=sys.stderr); time.sleep(0.002)\n"
        "print('four'); time.sleep(50)"
    )
    person.send("Go.", Reply(code=code))
    expect(person.page.locator(".outputs > *")).to_have_text(["one", "[2]", "three", "299 done", "four"])
    person.button("Stop").click()
