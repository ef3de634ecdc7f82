import pytest

from gate_pipeline import load_contract


def load(project, column="logicalType: string", rest=""):
    schema = f"schema: [{{name: a, properties: [{{name: x, {column}}}]}}]"
    return load_contract(project.contract("apiVersion: v3.1.0\nkind: DataContract", schema, rest))


@pytest.mark.parametrize(
    ("rest", "status", "notes"),
    [
        ("status: Production", "active", 0),
        ("status: in review", "draft", 1),
        ("status: in use\ncustomProperties: [{property: gate.status, value: active}]", "active", 0),
    ],
)
def test_an_unknown_status_publishes_nothing_until_it_is_explained(project, rest, status, notes):
    contract = load(project, rest=rest)
    assert (contract.status, len(contract.rules)) == (status, notes)


@pytest.mark.parametrize(
    ("latency", "hours"), [("1800000, unit: ms", 0.5), ("36h", 36), ("P1DT90M", 25.5), ("2, unit: Days", 48)]
)
def test_the_spellings_of_a_latency(project, latency, hours):
    assert load(project, rest=f"slaProperties: [{{property: latency, value: {latency}}}]").freshness.sla_hours == hours


def test_a_latency_that_could_mean_minutes_or_months_cannot_run(project):
    [rule] = load(project, rest="slaProperties: [{property: latency, value: 3, unit: m}]").rules
    assert "'unit' such as" in rule.unsupported


@pytest.mark.parametrize(
    ("mark", "personal"),
    [
        ("tags: ['PII:email']", True),
        ("tags: [pii], classification: internal", True),
        ("customProperties: [{property: containsPII, value: 'True'}]", True),
        ("customProperties: [{property: pii, value: 'False'}]", False),
        ("tags: [non-pii, 'pii:false', happiiness]", False),
    ],
)
def test_marks_of_personal_data(project, mark, personal):
    assert load(project, mark).columns[0].classified == personal


@pytest.mark.parametrize(
    ("physical", "scale", "expected"),
    [("NUMERIC", 2, "decimal(5,2)"), ("number", "None", "decimal(5,0)"), ("double", 2, "number")],
)
def test_precision_and_scale_in_custom_properties(project, physical, scale, expected):
    sizes = f"customProperties: [{{property: precision, value: 5}}, {{property: scale, value: {scale}}}]"
    assert load(project, f"logicalType: number, physicalType: {physical}, {sizes}").columns[0].type == expected
