import codecs
import pickle

import pytest

from gate_pipeline import load_contract
from gate_pipeline.contract.fingerprints import fingerprint, shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.errors import ContractError

HEAD = "name: t\nowner: {team: a}\nschema:\n  - {name: n, type: integer}\n"
DAILY = "partition: {grain: daily, start: 2024-03-01"


def problems(project, text):
    with pytest.raises(ContractError) as raised:
        load_contract(project.write("t.yaml", text))
    return raised.value.problems


def column(keys):
    return f"  - {{name: c, {keys}}}"


def rule(keys):
    return f"rules: [{{id: r, {keys}}}]"


# Each is line 5 of its contract.
REFUSED = [
    (column("type: string, requried: true"), "Unknown key 'requried'. Did you mean 'required'?"),
    (column("type: string, regex: a"), "Did you mean 'pattern'?"),
    (column("type: strng"), "Did you mean 'string'?"),
    (column("type: decimal(10,2)"), 'Add quotes: "decimal(10,2)"'),
    (column("type: decimal"), "like decimal(12,2)"),
    (column("type: varchar(5)"), "max_length"),
    (column("type: string, type: date"), "given twice"),
    (column("type: string, pattern: '(?=a)'"), "RE2"),
    (column("type: string, pattern: '(a)\\1'"), "RE2"),
    (column('type: string, pattern: "\\d"'), "use single quotes"),
    (column("type: string, description: one, two"), "needs quotes"),
    (column("type: string, required: maybe"), "true or false"),
    (column("type: string, severity: blok"), "Did you mean 'block'?"),
    (column("type: string, severity: [warn]"), "takes one word"),
    (column("type: string, unique: table"), "partition"),
    (column("type: string, enum: []"), "'enum' is empty"),
    (column("type: string, enum: [a, null]"), "quote it"),
    (column("type: string, minimum: 1"), "does not apply to string"),
    (column("type: integer, minimum: one"), "not a value of type integer"),
    (column("type: integer, minimum: 1e999999999"), "not a value of type integer"),
    (column("type: number, maximum: 1e390"), "not a value of type number"),
    (column("type: time, minimum: '09:00+02:00'"), "not a value of type time"),
    (column("type: integer, minimum: 2, maximum: 1"), "no value could pass"),
    (column("type: date, format: DD/MM/YYYY"), "strptime"),
    (column("type: timestamp, format: '%Y-%M-%d'"), "has a day but no month"),
    (column("type: timestamp, format: '%Y-%m-%d %M:%S'"), "has a minute but no hour"),
    (column("type: list"), "needs 'items'"),
    (column("type: list, items: string, unique: true"), "cannot be a key"),
    (column("type: string, severity: warn"), "always block or quarantine"),
    (column("type: string, required: true, severity: {type: warn}"), "cannot be served"),
    (column("type: string, required: true, severity: {requird: warn}"), "Did you mean 'required'?"),
    (column("type: string, unique: true, severity: quarantine"), "cannot quarantine"),
    (column("type: string, required: true, tolerance: 0.5"), "like 0.5%"),
    (column("type: string, required: true, tolerance: 101%"), "more than 100%"),
    (column("type: string, required: true, tolerance: 1, severity: quarantine"), "max_quarantined"),
    ("  - {name: N, type: string}", "used twice"),
    ("  - {name: __gate_row, type: string}", "The gate uses the name"),
    ("  - {name: c}", "'type' is missing"),
    ("\t- {name: c, type: string}", "not tabs"),
    ("```", "Remove the ```"),
    ("version:\xa01\nsamples: 1", "no-break space"),
    ("name: u", "given twice, first on line 1"),
    ("breaking_change_policy: {notice_day: 30}", "Did you mean 'notice_days'?"),
    ("version: #1", "has no value"),
    ("version: !!python/object/apply:os.getcwd []", "as a tag"),
    ("timezone: Europe/Olso", "Did you mean 'Europe/Oslo'?"),
    ("source: {path: {partition}/a.csv}", "quotes"),
    ("source: {path: '{partition}/a.csv'}", "no 'partition' block"),
    ("source: {path: 'ftp://host/a.csv'}", "not a ftp:// URL"),
    ("source: {path: 's3://*/a.csv'}", "s3://bucket/path"),
    ("source: {encoding: klingon}", "not an encoding"),
    ("source: {delimiter: '||'}", "one ASCII character"),
    ("source: {sql: SELECT 1}", "at least one other dataset"),
    ("source: {sql: FROM t}", "cannot read t"),
    (f"source: {{path: '{{date}}.csv'}}\n{DAILY}}}", "no placeholder {date}"),
    (f"source: {{path: '{{partition}}/{{day:02}}'}}\n{DAILY}}}", "no placeholder {day:02}"),
    (f"source: {{path: '{{year}}/{{month}}.csv'}}\n{DAILY}}}", "or {day}"),
    ("schedule: 0 25 * * *", "not a cron schedule"),
    (DAILY + ", end: 2024-02-01}", "before 'start'"),
    (DAILY + ", column: n}", "cannot place a row"),
    (DAILY + ", late_days: 1}", "needs 'column'"),
    (DAILY + ", except: [20]}", "not a date"),
    ("partition: {grain: monthly, start: 2024-03-15}", "It lies in 2024-03"),
    ("timezone: Australia/Lord_Howe\npartition: {grain: hourly, start: 2024-03-01}", "part of an hour"),
    (f"freshness: {{available_by: '09:00+02:00'}}\n{DAILY}}}", "contract's timezone"),
    ("freshness: {sla_hours: 1, measured_by: max(n)}", "must give a time"),
    ("volume: {max_deviation: 20}", "percent sign"),
    ("volume: {min_rows: 5, max_rows: 4}", "no batch could pass"),
    (rule("assert: n > 0, unique: n"), "exactly one of"),
    (rule("assert: m > 0"), '"m"'),
    (rule("assert: n + 1"), "true or false"),
    (rule("assert: SELECT true"), "use violations or metric"),
    (rule("assert: n > 0, minimum: 1"), "applies to metric"),
    (rule("assert: $start IS NULL"), "no 'partition' block"),
    (rule("assert: $now IS NULL, severity: quarantine"), "cannot quarantine"),
    (rule("unique: [nn]"), "Did you mean 'n'?"),
    (rule("metric: SELECT 1"), "needs 'minimum'"),
    (rule("metric: SELECT 1, maximum: 5%"), "plain number"),
    (rule("metric: SELECT 1, minimum: 2, maximum: 1"), "no value could pass"),
    (rule("metric: 'SELECT 1, 2', minimum: 0"), "one number"),
    (rule("metric: SELECT 1, equals: SELECT total FROM control"), "no 'source.control'"),
    (rule("distribution: {column: n, max_shift: 5%}, tolerance: 1"), "takes no tolerance"),
    (rule("reconcile: {query: SELECT n FROM batch}"), "must aggregate"),
    (rule("reconcile: {query: SELECT count(*) OVER () FROM batch}"), "must aggregate"),
    (rule("reconcile: {query: 'SELECT *, count(*) FROM batch GROUP BY ALL'}"), "must name the columns"),
    (rule("reconcile: {query: 'SELECT n, count(*) FROM batch GROUP BY n ORDER BY n'}"), "ORDER BY and LIMIT"),
    (rule("reconcile: {query: SELECT sum(random()) FROM batch}"), "random"),
    (rule("reconcile: {query: SELECT max($now) FROM batch}"), "clock"),
    (rule("reconcile: {query: SELECT count(*) FROM other}"), "FROM batch"),
    (rule("reconcile: {query: SELECT count(*) FROM batch, engines: [duckdb]}"), "two different engines"),
    ("rules: [{id: r, assert: n > 0}, {id: r, assert: n > 1}]", "Two rules have the id"),
]


@pytest.mark.parametrize(("line", "message"), REFUSED)
def test_a_mistake_is_refused_with_its_place_and_cause(project, line, message):
    [problem] = problems(project, f"{HEAD}{line}\n")
    assert str(problem).startswith("t.yaml:5: ")
    assert message in problem.message


@pytest.mark.parametrize("name", ["Payments", "1st", "a__b", "a_raw", "a-candidate", "batch", "control", "../a"])
def test_a_name_that_would_clash_is_refused(project, name):
    assert [problem.line for problem in problems(project, HEAD.replace("name: t", f"name: {name}"))] == [1]


def test_every_mistake_is_listed_at_once(project):
    found = problems(project, HEAD + column("type: strng") + "\nsamples: many\nstatus: live\n")
    assert [problem.line for problem in found] == [5, 6, 7]


def test_scalars_stay_as_they_were_written(project):
    text = HEAD + column("type: string, enum: [NO, yes, 012, 12:30, 1.10, 2024-01-01]")
    contract = load_contract(project.write("t.yaml", text + "\nversion: 1.10\nsource: {null_values: [NULL, ~]}"))
    assert contract.columns[1].enum == ("NO", "yes", "012", "12:30", "1.10", "2024-01-01")
    assert (contract.version, contract.source.null_values) == ("1.10", ("NULL", "~"))


def test_anchors_and_merges_work(project):
    text = HEAD + "  - &money {name: a, type: 'numeric(9, 2)', minimum: 0}\n  - {<<: *money, name: b}"
    last = load_contract(project.write("t.yaml", text)).columns[-1]
    assert (last.name, last.type, last.minimum) == ("b", "decimal(9,2)", "0")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
UNREADABLE = {
    "aliases": (LAUGHS, "GATE_MAX_CONTRACT_NODES"),
    "aliases of long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "GATE_MAX_CONTRACT_NODES"),
    "itself": ("a: &a [*a]", "contains itself"),
    "deep": ("a: " + "[" * 150 + "]" * 150, "nests deeper"),
    "very deep": ("a: " + "[" * 100_000, " nest"),
    "large": ("#" * (3 << 20), "GATE_MAX_CONTRACT_BYTES"),
    "a long line": ("a: b\n] # " + "{" * 5000 + ":" * 5000, "not valid YAML"),
    "a long time zone": (f"{HEAD}timezone: {'a/' * 600}b", "not a time zone"),
    "empty": ("", "A contract is a YAML map"),
    "two documents": (f"{HEAD}---\n{HEAD}", "not valid YAML"),
    "latin-1": (HEAD.encode() + b"description: caf\xe9", "UTF-8"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_a_file_that_is_no_contract_is_refused(project, case):
    text, message = UNREADABLE[case]
    assert message in problems(project, text)[0].message


def test_a_limit_can_be_adjusted(project, monkeypatch):
    monkeypatch.setenv("GATE_MAX_CONTRACT_BYTES", "10")
    assert "over 10 bytes" in problems(project, HEAD)[0].message


@pytest.mark.parametrize(
    "content", [codecs.BOM_UTF8 + HEAD.encode(), HEAD.encode("utf-16"), HEAD.replace("\n", "\r\n")]
)
def test_a_contract_saved_on_windows_is_the_same(project, content):
    assert load_contract(project.write("a.yaml", content)) == load_contract(project.write("b.yaml", HEAD))


def test_a_contract_survives_being_stored(project):
    text = HEAD + column("type: list, items: {type: int, minimum: 0}, warn_until: 2024-01-01")
    contract = load_contract(project.write("t.yaml", f"{text}\n{DAILY}, except: [2024-12-25]}}\n{rule('assert: n>0')}"))
    assert rules_of(Contract.model_validate(contract.document())) == rules_of(contract)
    assert pickle.loads(pickle.dumps(contract)) == contract


@pytest.mark.parametrize(
    ("edit", "changes", "reshapes"),
    [
        ("description: Words.  # and a comment", False, False),
        (rule("assert: n > 0"), True, False),
        (rule("assert: n > 0, severity: quarantine"), True, True),
        ("source: {null_values: NA}", True, True),
        ("timezone: Europe/Oslo", True, True),
    ],
)
def test_only_what_shapes_the_data_needs_a_rebuild(project, edit, changes, reshapes):
    old, new = (load_contract(project.write("t.yaml", text)) for text in (HEAD, HEAD + edit))
    assert (fingerprint(old) != fingerprint(new)) == changes
    assert (shaping_fingerprint(old) != shaping_fingerprint(new)) == reshapes
