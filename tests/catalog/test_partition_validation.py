import jsonschema
import pytest
import yaml

from gate_pipeline import load_contract
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError
from tests.support.regions import ALONE, DAILY, orders

HEAD = "name: t\nowner: {team: a}"
SCHEMA = "schema: [{name: n, type: integer}%s]"


def by(values, name="region"):
    return f"partition: {{by: {{{name}: {values}}}}}"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        *(
            (by(f"[{value}]"), "becomes part of keys and paths")
            for value in ("a|b", "a/b", "..", "'a b'", "'a,b'", "é")
        ),
        (by("[eu, EU]"), "'EU' differs from 'eu' only by case"),
        (by("[eu, eu]"), "listed twice"),
        (by("[eu, null]"), "quote it if it is meant as text"),
        (by("[]"), "'region' is empty"),
        (by("[a]", "date"), "uses the name 'date'"),
        (by("[a]", "Region"), "cannot be partitioned by"),
        (by("[a]", "n"), "its type must be string"),
        ("partition: {by: region}", "'by' must be a map"),
        ("partition: {by: {a: [x], b: [y]}}", "takes one column"),
        ("partition: {serve: latest, by: {a: [x]}}", "'serve' applies to partitions by time"),
        ("partition: {start: 2024-01-01, by: {a: [x]}}", "'start' applies to partitions by time"),
        ("partition: {grain: daily, by: {a: [x]}}", "'start' is missing"),
        (f"partition: {DAILY[:-1]}, owed_from: {{ue: 2024-04-01}}}}", "There is no region 'ue'"),
        (f"partition: {DAILY}\nsource: {{path: '{{partition}}/*'}}", "Every region would read the same files"),
        (f"partition: {DAILY}\nsource: {{path: '{{region}}/*'}}", "Add {partition}"),
        (f"partition: {ALONE}\nsource: {{path: '{{region}}/{{year}}'}}", "has no 'grain'"),
        (f"partition: {ALONE}\nsource: {{path: '{{regoin}}'}}", "Did you mean 'region'"),
        (f"partition: {ALONE}\nsource: {{sql: FROM other}}", "Choose them with $region"),
        (f"partition: {ALONE}\nfreshness: {{available_by: '06:00'}}", "needs partitions by time"),
        (f"partition: {ALONE}\nrules: [{{id: r, assert: $start < $now}}]", "$start has no value"),
        (f"partition: {DAILY}\nrules: [{{id: r, assert: $strat < $now}}]", "Did you mean 'start'"),
        ("rules: [{id: r, assert: $region = 'eu'}]", "There is no parameter $region"),
        (f"partition: {ALONE}\naudiences: {{a: {{columns: [n], masks: {{region: hash}}}}}}", "cannot be masked"),
        *(
            (f"source: {{path: '${{GATE_{name}}}/a'}}", "holds a secret")
            for name in ("HASH_KEY", "CONNECTION_BI", "LEDGER", "ALERTS_PAY", "SPARK", "TRINO", "SNOWFLAKE")
        ),
        *(
            (f"source: {{path: '${{{name}}}/a'}}", f"{name} holds a secret")
            for name in ("AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_SAS_TOKEN", "PYICEBERG_CATALOG__LAKE__CREDENTIAL")
        ),
        ("serve_to: [{connection: bi, table: 'a.${PGPASSWORD}'}]", "PGPASSWORD holds a secret"),
    ],
)
def test_what_is_not_supported_does_not_load(project, rest, message):
    with pytest.raises(ContractError) as error:
        load_contract(project.contract(HEAD, SCHEMA % "", rest))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("name: region, classification: personal", "cannot be classified"),
        ("name: region, enum: [eu]", "No row of the partition 'us' could pass"),
        ("name: Region", "spells this column 'region'"),
    ],
)
def test_a_declared_column_must_fit(project, column, message):
    with pytest.raises(ContractError, match=message):
        load_contract(project.contract(HEAD, SCHEMA % f", {{{column}, type: string}}", f"partition: {ALONE}"))


@pytest.mark.parametrize("dialect", ["native", "odcs"])
@pytest.mark.parametrize("time", ["", "grain: daily, start: 2024-03-01, owed_from: {NO: 2024-04-01}, "])
def test_values_stay_text_through_an_export(project, dialect, time):
    path = "${DROP}/{region}/{partition}/*"
    contract = load_contract(file := project.contract(orders(f"{{{time}by: {{region: [NO, 007, 1.10]}}}}", path)))
    assert contract.partition.by == {"region": ("NO", "007", "1.10")}
    assert fingerprint(Contract.model_validate(contract.document())) == fingerprint(contract)
    again = load_contract(project.write("again.yaml", project.cli("convert", file, "--to", dialect).out))
    assert (again.partition, again.source.path, again.columns) == (contract.partition, path, contract.columns)


def test_the_editors_schema_takes_by_alone(project):
    validator = jsonschema.Draft202012Validator(yaml.safe_load(project.cli("schema").out))
    valid = [validator.is_valid(yaml.safe_load(orders(each))) for each in (ALONE, "{serve: latest}")]
    assert valid == [True, False]
