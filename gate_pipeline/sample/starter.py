"""The smallest project that works, to edit into one's own."""

from datetime import date, timedelta
from pathlib import Path

from gate_pipeline.errors import UsageError

_CONTRACT = """\
# One contract for each dataset. `gate lint` checks it, and `gate infer FILE` drafts one from data.
name: orders
version: 1
owner: {team: my-team}  # Its alerts go to the URLs in GATE_ALERTS_MY_TEAM.

source:
  path: ../data/incoming/orders/{partition}/*
partition: {grain: daily, start: FIRST_DAY, column: created_at}
schedule: "0 6 * * *"

schema:
  - {name: order_id, type: string, required: true, unique: true}
  - name: total
    type: decimal(12,2)
    required: true
    minimum: 0
  - {name: status, type: string, required: true, enum: [open, paid], severity: {enum: waivable}}
  - {name: created_at, type: timestamp, required: true}
"""
_ORDERS = "order_id,total,status,created_at\nA-1,12.50,paid,FIRST_DAYT09:30:00Z\nA-2,99.00,open,FIRST_DAYT17:05:00Z\n"
_DAGSTER = {
    "workspace.yaml": "load_from:\n  - python_module: gate_pipeline.definitions\n",
    "dagster.yaml": "telemetry:\n  enabled: false\n",
}
# Both hold data, so neither belongs in a repository.
_IGNORED = ("/data/store/", "/data/dagster/")


def write_starter(root: Path, today: date) -> list[str]:
    """Write the starter project, and return the names of the files written."""
    day = str(today - timedelta(days=1))
    files = {"contracts/orders.yaml": _CONTRACT, f"data/incoming/orders/{day}/orders.csv": _ORDERS}
    for name in files:
        if (root / name).exists():
            raise UsageError(f"{root / name} exists, so nothing was written. Name a new folder: gate init FOLDER")
    files |= {name: text for name, text in _DAGSTER.items() if not (root / name).exists()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.replace("FIRST_DAY", day))
    with (root / ".gitignore").open("a+") as ignore:
        ignore.seek(0)
        present = ignore.read()
        if present and not present.endswith("\n"):
            ignore.write("\n")
        ignore.writelines(f"{line}\n" for line in _IGNORED if line not in present.splitlines())
    return [*files, ".gitignore"]
