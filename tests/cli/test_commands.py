import os
import pty
import subprocess
import sys

import pytest

from tests.support.project import DAY, PAYMENTS, payments


def test_check_and_lint_exit_with_the_verdict(project):
    contract = project.contract()
    good, bad = project.write("good.csv", payments("a")), project.write("bad.csv", payments("a", "a"))
    assert project.cli("check", good, "--contract", contract).code == 0
    refused = project.cli("check", bad, "--contract", "payments", "--format", "json")
    assert (refused.code, refused.objects[0]["outcome"]) == (1, "blocked")
    assert (project.cli("lint").code, project.store.exists()) == (0, False)
    project.contract(PAYMENTS.replace("minimum", "minimun"))
    broken = project.cli("lint")
    assert broken.code == 2
    assert "contracts/payments.yaml:7: error: Unknown key 'minimun'. Did you mean 'minimum'?" in broken.out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["run", "paymnts"], 2, "Did you mean 'payments'?"),
        (["run", "payments", "--partition", "March"], 2, "Write it like 2026-10-01"),
        (["run", "payments", "--partition", DAY, "--file", "nowhere.csv"], 2, "There is no file nowhere.csv"),
        (["run", "payments", "--contracts", "nowhere"], 2, "GATE_CONTRACTS"),
        (
            ["run", "payments", "--partition", DAY, "--store", "contracts/payments.yaml/store"],
            3,
            "contracts/payments.yaml",
        ),
    ],
)
def test_an_error_names_its_cause_without_a_traceback(project, arguments, code, message):
    project.contract()
    ran = project.cli(*arguments)
    assert (ran.code, ran.out) == (code, "")
    assert message in ran.err and "Traceback" not in ran.err


def test_check_loads_neither_dagster_nor_the_ledger(project):
    arguments = ["check", str(project.write("good.csv", payments("a"))), "--contract", str(project.contract())]
    program = (
        "import atexit, sys; from gate_pipeline.cli import main;"
        "atexit.register(lambda: print({'dagster', 'sqlalchemy', 'deltalake'} & set(sys.modules)));"
        f"main({arguments})"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (0, "set()")


def test_long_work_shows_a_bar_on_a_terminal_only():
    program = """
import time
from gate_pipeline.common import progress
from gate_pipeline.cli.output import progress_bars
with progress_bars(), progress.task("Reading", 3) as advance:
    for _ in range(3):
        time.sleep(0.2)
        advance(1)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b""
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", program], stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Reading" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


def test_init_starts_a_project_that_runs_and_overwrites_nothing(project):
    project.write(".gitignore", "mine")
    assert project.cli("init").code == 0
    assert (project.cli("lint").code, project.cli("run", "orders").code) == (0, 0)
    assert project.served("order_id", "orders") == ["A-1", "A-2"]
    assert (project.root / ".gitignore").read_text().splitlines() == ["mine", "/data/store/", "/data/dagster/"]
    edited = project.write("contracts/orders.yaml", "edited")
    again = project.cli("init")
    assert (again.code, edited.read_text()) == (2, "edited")
    assert "contracts/orders.yaml exists" in again.err


def test_a_run_with_nothing_new_points_at_what_is_refused(project):
    project.contract(PAYMENTS)
    project.run(payments("a", "a"))
    assert project.cli("run", "payments").err.endswith("gate run payments --quarantined\n")
    project.run(payments("a"))
    assert project.cli("run", "payments").err.endswith("See: gate status payments\n")


def test_the_list_of_commands_cuts_no_description_short(project):
    listed = project.cli("--help").out.partition("Commands:")[2]
    assert "replay" in listed and "..." not in listed
