"""Every case in tests/audit again, with each audit made on both engines and all that they found compared."""

from importlib import import_module

import pytest

pytestmark = pytest.mark.spark

#: The rules whose SQL Spark refuses, and the tests that have them.
REFUSED = {
    "test_a_rule_that_never_ends_blocks_and_leaves_the_others": {"r0"},
    "test_classified_values_reach_no_report_and_no_evidence": {"method"},
}

for name in ("rows", "keys", "queries", "privacy", "baselines", "quarantine"):
    cases = vars(import_module(f"tests.audit.test_{name}"))
    globals().update({key: each for key, each in cases.items() if key.startswith("test_")})


# Hundreds of audits of row counts, which no engine takes.
del globals()["test_a_year_with_a_weekly_rhythm_is_not_refused_but_a_cut_day_is"]


@pytest.fixture(autouse=True)
def _on_both(audited_twice, request, monkeypatch):
    # Each of these names costs a dozen jobs. These are the ones that the gate's own SQL could mistake.
    monkeypatch.setattr("tests.audit.test_rows.ODD", ["c1", "file_row_number", 'say "hi"', "batch", "f0", "*"])
    yield
    assert audited_twice == REFUSED.get(request.node.originalname, set())
