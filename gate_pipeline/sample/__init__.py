"""The sample project: its contracts, and seeded deliveries that pass or fail for different reasons."""

import csv
import io
import json
import random
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib.resources import files
from pathlib import Path

from gate_pipeline.sample.small_files import small_files

Row = dict[str, str]

_CUSTOMERS, _PAYMENTS = 40, 120
_CLICKS = 20


def sample_files() -> dict[str, str]:
    """The text of each file, by its path in the project."""
    contracts = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".yaml")), key=str)
    texts = {f"contracts/{file.name}": file.read_text() for file in contracts}
    texts |= _click_files() | small_files()
    texts["data/incoming/customers/customers.csv"] = _csv(_customers())

    def deliver(folder: str, rows: Sequence[Row], counted: Sequence[Row] | None = None) -> None:
        total = sum(Decimal(row["amount"]) for row in counted or rows)
        texts[f"data/{folder}/payments.csv"] = _csv(rows)
        control = {"rows": len(counted or rows), "total_amount": str(total)}
        texts[f"data/{folder}/control.json"] = json.dumps(control) + "\n"

    days = {day: _payments(day) for day in range(1, 9)}
    deliver(
        "redelivered/2026-10-01-duplicate",
        _edit_row(_payments(1, extra_rows=5), 122, payment_id=days[1][16]["payment_id"]),
    )
    deliver("redelivered/2026-10-01-repaired", _payments(1, extra_rows=5))
    for day in (3, 5, 7):
        deliver(f"redelivered/2026-10-{day:02}-repaired", days[day])
    days[3] = _edit_row(days[3], 97, payment_id=days[3][16]["payment_id"])
    days[4] = _edit_row(
        days[4], 41, note="customer called twice about this charge and asked for a written receipt by post"
    )
    days[6] = _edit_row(_edit_row(days[6], 12, country="SE"), 88, country="SE")
    days[7] = _edit_row(_edit_row(days[7], 30, amount="12.345"), 64, customer_id="C0009999")
    for day, rows in days.items():
        deliver(f"incoming/payments/2026-10-{day:02}", rows)
    # These two lost rows on the way, so they do not add up to the producer's own total.
    deliver("incoming/payments/2026-10-05", days[5][:50] + days[5][53:], counted=days[5])
    deliver("redelivered/2026-10-06-short", _payments(6)[:50] + _payments(6)[53:], counted=_payments(6))
    return texts


def write_sample(root: Path) -> None:
    """Write the files that are not there yet."""
    for name, text in sample_files().items():
        if not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode())


def _customers() -> list[Row]:
    draw = random.Random(0).random  # The one method whose sequence Python promises to keep.
    return [
        {
            "customer_id": f"C{number:07}",
            "email": f"customer{number}@example.com",
            "segment": "business" if draw() < 0.25 else "consumer",
            "joined_on": str(date(2025, 1, 1) + timedelta(days=int(draw() * 600))),
        }
        for number in range(1, _CUSTOMERS + 1)
    ]


def _payments(day: int, extra_rows: int = 0) -> list[Row]:
    draw = random.Random(day).random
    rows = []
    for number in range(_PAYMENTS + extra_rows):
        created = datetime(2026, 10, day, tzinfo=UTC) + timedelta(seconds=int((number % _PAYMENTS + draw()) * 720))
        status = ("pending", "refunded", *["settled"] * 8)[int(draw() * 10)]
        settled = created + timedelta(seconds=int(draw() * 7200))
        rows.append(
            {
                "payment_id": f"P{day * 1000 + number:012}",
                "customer_id": f"C{1 + int(draw() * _CUSTOMERS):07}",
                "amount": str(Decimal(100 + int(draw() * 24900)).scaleb(-2)),
                "status": status,
                "country": ("US", "US", "US", "GB", "NO")[int(draw() * 5)],
                "created_at": f"{created:%Y-%m-%dT%H:%M:%SZ}",
                "settled_at": f"{settled:%Y-%m-%dT%H:%M:%SZ}" if status == "settled" else "",
                "note": "gift, wrapped" if draw() < 0.05 else "",
            }
        )
    return rows


def _click_files() -> dict[str, str]:
    """Four batches. The second is bad, the third crosses midnight, and the fourth has a late row."""
    batches = {number: _clicks(number) for number in range(1, 5)}
    batches[4] = _edit_row(batches[4], 0, clicked_at="2026-10-01T09:15:00Z")
    repaired = {"data/redelivered/clicks-repaired/batch-002.csv": _csv(batches[2])}
    batches[2] = _edit_row(batches[2], 11, load_ms="-1")
    return {f"data/incoming/clicks/batch-{number:03}.csv": _csv(rows) for number, rows in batches.items()} | repaired


def _clicks(batch: int) -> list[Row]:
    draw = random.Random(batch).random
    start = datetime(2026, 10, 1, tzinfo=UTC) + timedelta(hours=10 * (batch - 1))
    return [
        {
            "click_id": f"K{batch * 1000 + number:06}",
            "page": ("home", "search", "basket", "checkout")[int(draw() * 4)],
            "load_ms": str(40 + int(draw() * 900)),
            "clicked_at": f"{start + timedelta(minutes=30 * (number + draw())):%Y-%m-%dT%H:%M:%SZ}",
        }
        for number in range(_CLICKS)
    ]


def _edit_row(rows: Sequence[Row], position: int, **changes: str) -> list[Row]:
    return [row | changes if index == position else row for index, row in enumerate(rows)]


def _csv(rows: Sequence[Row]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()
