"""A month's revenue as a conversation and as a saved analysis, for tests that need either."""

from conversing import Talk
from fumehood.models.scripted import Reply

NOVEMBER = b"""\
date,region,amount,refund
2025-11-03,North,400.25,0
2025-11-12,South,600.00,0
2025-11-18,North,90.00,1
2025-11-27,South,250.25,0
"""
DECEMBER = (
    NOVEMBER
    + b"""\
2025-12-02,North,700.00,0
2025-12-09,South,540.25,0
2025-12-15,South,120.00,1
2025-12-19,North,500.00,0
2025-12-30,South,300.00,0
"""
)
"""Both months. Without refunds, December has 2,040.25 from 4 orders."""

QUESTION = "What was the revenue in November 2025, without refunds?"
CELL = """\
df = load_table("sales.csv")
rows = df[(df["date"].astype(str).str[:7] == "2025-11") & (df["refund"] == 0)]
print("revenue", rows["amount"].sum())
print("orders", len(rows))"""
ANSWERING = (Reply(code=CELL), Reply(text="Revenue in November 2025 was 1,250.50, from 3 orders."))

SCRIPT = """\
df = load_table("sales.csv")
rows = df[(df["date"].astype(str).str[:7] == month) & (df["refund"] == 0)]
assert len(rows), "There are no sales in this month."
revenue = rows["amount"].sum()
orders = len(rows)"""
REPORT = "# Monthly revenue\n\nRevenue in {month} was {revenue:,.2f}, from {orders} orders."


def draft_reply(script=SCRIPT, report=REPORT, parameters='month = "2025-11"  # parameter'):
    """Return the reply in which a model drafts an analysis."""
    return Reply(text=f"```python\n{parameters}\n{script}\n```\n```markdown\n{report}\n```")


DRAFT = draft_reply()


def answered(client, model, project=None):
    """Return a conversation that has November's revenue. Outside a project, the file is uploaded to it."""
    created = client.post("/v1/conversations", json={"project": project} if project else None)
    assert created.status_code == 201, created.text
    talk = Talk(client, model, created.json()["id"])
    if not project:
        talk.put("sales.csv", NOVEMBER)
    assert (reply := talk.ask(*ANSWERING, question=QUESTION)).status_code == 200, reply.text
    return talk


def save_analysis(client, model, project, name="monthly"):
    """Ask, draft and save over HTTP, and return the analysis. A library that lacks sales.csv gets it."""
    path, talk = f"/v1/projects/{project}", answered(client, model)
    model.script.append(DRAFT)
    draft = client.post(f"{path}/drafts", json={"conversation": talk.id}).json()
    assert draft.get("reproduced"), draft
    saved = client.post(
        f"{path}/analyses", json={"draft": draft["id"], "digest": draft["digest"], "name": name}
    )
    assert saved.status_code == 201, saved.text
    return saved.json()
