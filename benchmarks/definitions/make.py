"""Writes tables/ and questions.jsonl: 18 questions whose answers depend on the definitions in notes/.

The tables are invented, and a model wrote the questions and notes. Never tune anything on them.
"""

import json
from pathlib import Path
from random import Random

import pandas as pd

HERE = Path(__file__).parent
ROWS = 240
TOLERANCE = 0.01


def make_orders(random):
    """Return a shop's orders."""
    days = list(pd.date_range("2023-01-01", "2025-06-30").strftime("%Y-%m-%d"))
    quantities = random.choices(range(1, 13), k=ROWS)
    return pd.DataFrame(
        {
            "order_id": range(1001, 1001 + ROWS),
            "date": sorted(random.choices(days, k=ROWS)),
            "region": random.choices(["North", "South", "West"], k=ROWS),
            "channel": random.choices([1, 2, 3, 4], k=ROWS),
            "quantity": quantities,
            "amount": [round(quantity * random.uniform(5, 40), 2) for quantity in quantities],
            "status": random.choices(["delivered", "shipped", "refunded"], [6, 2, 2], k=ROWS),
        }
    )


def make_accounts(random):
    """Return a subscription service's accounts."""
    cents_per_seat = {"Basic": 450, "Team": 875, "Pro": 1490}
    accounts = pd.DataFrame(
        {
            "account_id": range(1, 1 + ROWS),
            "plan": random.choices(list(cents_per_seat), k=ROWS),
            "country": random.choices(["Canada", "France", "Japan"], k=ROWS),
            "source": random.choices(["ads", "referral", "search", "internal"], [3, 2, 3, 1], k=ROWS),
            "status": random.choices(["current", "overdue"], [5, 1], k=ROWS),
            "seats": random.choices(range(1, 21), k=ROWS),
            "logins_30d": random.choices(range(15), k=ROWS),
        }
    )
    return accounts.assign(monthly_fee=accounts.seats * accounts.plan.map(cents_per_seat))


def make_tickets(random):
    """Return a support desk's tickets, in Chinese."""
    return pd.DataFrame(
        {
            "工单号": range(5001, 5001 + ROWS),
            "城市": random.choices(["北京", "上海", "广州"], k=ROWS),
            "类别": random.choices(["账单", "登录", "物流"], k=ROWS),
            "优先级": random.choices([1, 2, 3, 4], [3, 4, 2, 1], k=ROWS),
            "响应分钟": random.choices(range(2, 91), k=ROWS),
            "处理小时": random.choices(range(1, 49), k=ROWS),
            "满意度": random.choices(range(6), [4, 1, 1, 3, 5, 4], k=ROWS),
        }
    )


def ask_about_orders(orders):
    """Yield each question, its answer by the notes, and its answer by a naive reading."""
    kept = orders.query("status != 'refunded'")
    fiscal, calendar = "'2024-04-01' <= date <= '2025-03-31'", "'2024-01-01' <= date <= '2024-12-31'"
    west, north = orders.query("region == 'West'"), orders.query("region == 'North'")
    yield "What is our total revenue?", kept.amount.sum(), orders.amount.sum()
    yield (
        "How much revenue came from the West region?",
        kept.query("region == 'West'").amount.sum(),
        west.amount.sum(),
    )
    yield (
        "How many orders were placed in fiscal 2024?",
        len(orders.query(fiscal)),
        len(orders.query(calendar)),
    )
    yield (
        "What was our revenue in fiscal 2024?",
        kept.query(fiscal).amount.sum(),
        orders.query(calendar).amount.sum(),
    )
    yield (
        "How many orders were placed online?",
        len(orders.query("channel in [2, 4]")),
        len(orders.query("channel == 1")),
    )
    yield (
        "How many large orders came from the North region?",
        len(north.query("quantity >= 8")),
        (north.amount > orders.amount.mean()).sum(),
    )


def ask_about_accounts(accounts):
    """Yield each question, its answer by the notes, and its answer by a naive reading."""
    real = accounts.query("source != 'internal'")
    active, current = real.query("logins_30d >= 5"), accounts.query("status == 'current'")
    pro, japan, team = "plan == 'Pro'", "country == 'Japan'", "plan == 'Team'"
    yield "How many accounts are on the Pro plan?", len(real.query(pro)), len(accounts.query(pro))
    yield (
        "How many seats do we have in Japan?",
        real.query(japan).seats.sum(),
        accounts.query(japan).seats.sum(),
    )
    yield "How many active accounts do we have?", len(active), len(current)
    yield (
        "How many seats do the active accounts on the Team plan have in total?",
        active.query(team).seats.sum(),
        current.query(team).seats.sum(),
    )
    yield "What do the monthly fees add up to?", real.monthly_fee.sum() / 100, accounts.monthly_fee.sum()
    referred = real.query("source == 'referral'").monthly_fee.mean()
    yield "What is the average monthly fee of the accounts that came by referral?", referred / 100, referred


def ask_about_tickets(tickets):
    """Yield each question, its answer by the notes, and its answer by a naive reading."""
    urgent, first = tickets.query("优先级 >= 3"), tickets.query("优先级 == 1")
    late, slow = tickets.query("响应分钟 > 45"), tickets.query("处理小时 > 24")
    rated, shanghai = "满意度 > 0", "城市 == '上海'"
    yield "一共有多少个紧急工单？", len(urgent), len(first)
    yield "紧急工单平均要处理多少小时？", urgent["处理小时"].mean(), first["处理小时"].mean()
    yield "上海有多少个工单超时了？", len(late.query(shanghai)), len(slow.query(shanghai))
    yield "紧急工单里有多少个超时了？", len(late.query("优先级 >= 3")), len(slow.query("优先级 == 1"))
    yield "客户的平均满意度是多少？", tickets.query(rated)["满意度"].mean(), tickets["满意度"].mean()
    billing = tickets.query("类别 == '账单'")
    yield "账单类工单的平均满意度是多少？", billing.query(rated)["满意度"].mean(), billing["满意度"].mean()


def main():
    """Write the tables and the questions, table by table so that a model's prefix cache helps."""
    random, lines = Random(1), []
    (HERE / "tables").mkdir(exist_ok=True)
    for name, make, ask in [
        ("orders.csv", make_orders, ask_about_orders),
        ("accounts.csv", make_accounts, ask_about_accounts),
        ("工单.csv", make_tickets, ask_about_tickets),
    ]:
        table = make(random)
        table.to_csv(HERE / "tables" / name, index=False, lineterminator="\n")
        for question, answer, naive in ask(table):
            assert abs(answer - naive) > 10 * TOLERANCE, f"The naive reading is right too: {question}"
            row = {"id": len(lines) + 1, "question": question, "files": [name]}
            if isinstance(answer, float):
                row |= {"answer": round(answer, 4), "tolerance": TOLERANCE}
            else:
                row["answer"] = int(answer)
            lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    (HERE / "questions.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
