import random
import uuid
from datetime import timedelta

import pyarrow as pa
import pytest

from gate_pipeline import check, operations
from tests.support import amendments
from tests.support.project import DAY
from tests.support.rule_cases import DAILY, HEAD, failures, lines

PERSONAL = ["ada@example.com", "4111 1111 1111 1111", "NO93 8601 1117 947", "+47 912 34 567", "(415) 555-2671"]


def test_personal_values_are_found_and_never_shown(project):
    schema = "schema: [{name: note, type: string, max_length: 1, severity: warn}, {name: n, type: int}]"
    project.contract(HEAD, schema)
    report = project.check("note,n,extra\n" + "".join(f"see {each},{each},{each}\n" for each in PERSONAL))
    found = report.rule("privacy.undeclared")
    assert (found.status, found.blocking, found.failed_rows) == ("failed", False, 5)
    for kind in ("1 email", "1 card number", "1 IBAN", "2 phone numbers"):
        assert f"{kind} in note" in found.message
        assert f"{kind} in extra" in found.message
    assert [each for each in PERSONAL if each in report.model_dump_json()] == []


def test_the_rule_is_adjustable(project):
    schema = (
        "schema: [{name: a, type: string, classification: personal}, {name: b, type: string}, {name: c, type: int}]"
    )
    project.contract(HEAD, schema, "privacy: {severity: block, except: [b, D]}")
    assert project.check("a,b,c,d\nx@example.com,x@example.com,,x@example.com\n").outcome == "passed"
    assert project.check("a,b,c\n").rule("privacy.undeclared").status == "passed"
    report = project.check("a,b,c\nx,x,1\nx,x,4111111111111111\n")
    assert (report.outcome, lines(report, "privacy.undeclared")) == ("blocked", [3])


def test_ordinary_ids_are_not_personal(project):
    draw = random.Random(1)
    makers = {
        "payment": lambda n: f"P{n:012}",
        "serial": lambda n: str(4_000_000_000_000_000 + n),
        "long": lambda n: str(draw.randrange(10**15, 10**16)),
        "digits": lambda n: str(draw.randrange(10**9, 10**10)),
        "uuid": lambda n: str(uuid.UUID(int=draw.getrandbits(128))) if n else "41111111-1111-1111-8abc-00000000000a",
        "hex": lambda n: f"{draw.getrandbits(96):024X}",
        "moment": lambda n: f"2024-03-01T10:00:{n % 60:02}+01:00",
        "share": lambda n: "0.5" if n else "0.4111111111111111",
        "address": lambda n: f"203.0.113.{n % 256}",
        "package": lambda n: f"left-pad@1.3.{n}",
    }
    path = project.contract(HEAD, "schema:", *(f"- {{name: {name}, type: string}}" for name in makers))
    frame = pa.table({name: [make(n) for n in range(2000)] for name, make in makers.items()})
    assert check(frame, path).rule("privacy.undeclared").message == "none found"


SECRETS = """
    schema:
      - {name: id, type: string}
      - {name: who, type: string, CLASSIFIED unique: true, pattern: x, enum: [x], severity: warn}
      - {name: pin, type: string, CLASSIFIED}
      - {name: pay, type: integer, CLASSIFIED maximum: 1, severity: warn}
      - {name: born, type: date, CLASSIFIED}
      - {name: bad, type: integer, CLASSIFIED severity: quarantine}
    max_quarantined: 100%
    freshness: {sla_hours: 1, measured_by: born, severity: warn}
    rules:
      - {id: a, assert: who = id, severity: warn}
      - {id: cast, assert: CAST(who AS INTEGER) > 0, where: id = 'second'}
      - {id: star, violations: FROM batch, severity: warn}
      - {id: alias, violations: SELECT who AS id FROM batch, severity: warn}
      - {id: row, violations: SELECT B FROM batch b, severity: warn}
      - {id: method, violations: SELECT who.lower() FROM batch, severity: warn}
      - {id: both, violations: SELECT id FROM batch UNION SELECT who FROM payments, severity: warn}
      - {id: counts, violations: "SELECT id, who, count(*) AS n FROM batch GROUP BY ALL", severity: warn}
      - {id: number, metric: SELECT max(pay) FROM batch, maximum: 0, severity: warn}
      - {id: text, metric: SELECT max(CAST(pin AS BIGINT)) FROM batch, maximum: 0, severity: warn}
      - {id: counted, metric: SELECT count(DISTINCT who) FROM batch, maximum: 0, severity: warn}
      - {id: mix, distribution: {column: who, max_shift: 1%}}
      - {id: sizes, distribution: {column: pay, max_shift: 1%}}
      - {id: engines, reconcile: {query: "SELECT who, count(*) / 3 FROM batch GROUP BY who"}, severity: warn}
"""


def test_classified_values_reach_no_report_and_no_evidence(project):
    project.contract(
        DAILY, SECRETS.replace("CLASSIFIED}", "classification: pii}").replace("CLASSIFIED", "classification: pii,")
    )
    header = "id,who,pin,pay,born,bad\n"
    assert project.run(header + "first,hush1,7654321,8765432,1987-06-05,\n", "2024-03-04").outcome == "published"
    rows = "second,hush2,7654321,9876543,1987-06-05,\n" * 2 + "third,x,1,1,1987-06-05,hush3\n"
    report = project.run(header + rows, "2024-03-05")
    assert {rule.id for rule in report.rules if rule.status == "errored"} == {"cast"}
    assert {"mix", "sizes", "engines", "text"} <= {rule.id for rule in report.rules if rule.status == "failed"}
    assert report.rule("counts").samples[0].values == {"id": "second", "who": "***", "n": "2"}
    assert report.rule("counted").value == "1"
    shown = report.model_dump_json() + "".join(path.read_text() for path in project.store.rglob("evidence/*.json"))
    assert [s for s in ("hush", "7654321", "8765432", "8,765", "9876543", "9,876", "1987-06") if s in shown] == []


def test_when_data_goes_stale_is_not_stored_if_its_time_is_classified(project):
    schema = "schema: [{name: seen, type: timestamp, classification: pii}]"
    project.contract(HEAD, schema, "freshness: {sla_hours: 3, measured_by: seen}")
    seen = (project.now - timedelta(hours=1)).replace(microsecond=654321)
    file = project.write("a.csv", f"seen\n{seen.isoformat()}\n")
    generation = project.gate.build(project.gate.land("payments", data=file))
    assert project.gate.audit(generation).ok
    evidence = "".join(path.read_text() for path in project.store.rglob("evidence/*.json"))
    assert "freshness.sla" in evidence and "654321" not in evidence
    project.wait(hours=3)
    assert project.gate.publish(generation).outcome == "blocked"


@pytest.mark.parametrize(("setting", "value"), [("samples: 0", "hush"), ("samples: 5", "hush@example.com")])
def test_engine_errors_and_queries_quote_nothing_protected(project, setting, value):
    rules = "rules: [{id: cast, assert: CAST(a AS INTEGER) > 0}, {id: all, violations: FROM batch}]"
    project.contract(HEAD, setting, "schema: [{name: a, type: string, enum: [x]}]", rules)
    report = project.check(f"a\n{value}\n")
    assert (report.rule("cast").status, failures(report)) == ("errored", {"a.enum": 1, "all": 1})
    assert "hush" not in report.model_dump_json()


@pytest.mark.proof
def test_no_report_shows_a_personal_file_name_after_an_amendment_or_a_rollback(project):
    project.contract(amendments.ADDRESSES)
    reports = [project.run(amendments.THREE_ROWS, name="ann@example.com.csv")]
    rows = amendments.correct(amendments.export(project, "--partition", DAY), b={"country": "FR"})
    amendments.amend(project, rows)
    reports.append(project.gate.run("payments", DAY))
    operations.rollback(project.gate, "payments", DAY, withdraw=True, owner="ana", reason="wrong")
    reports.append(project.run("id,postcode,country\nd,10117,DE\n", name="more.csv"))
    assert reports[1].amendments and "still holds" in reports[2].reason
    assert [report for report in reports if "ann@" in report.model_dump_json()] == []
