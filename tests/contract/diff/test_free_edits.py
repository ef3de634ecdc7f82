"""Random contracts, edits and deliveries: after an edit that needs no approval, what was refused still is."""

import json
import os
import random
from copy import deepcopy

import pytest

from gate_pipeline import check
from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.yaml_document import parse_document
from gate_pipeline.errors import ContractError
from tests.contract.diff.test_compare import NOW

#: For each name, its type, values that no rule minds, and values that some rule does.
COLUMNS = {
    "id": ("string", ["a", "b", "c"], ["", "too long"]),
    "n": ("integer", ["1", "2"], ["-1", "50", "x", ""]),
    "qty": ("integer", ["1", "3"], ["-4", "4111111111111111"]),
    "tax_id": ("string", ["a", "b"], ["too long"]),
    "taxId": ("string", ["a", "b"], ["too long"]),
    "note": ("string", ["a", "b", "c"], ["ana@example.com", "evil"]),
    "card": ("number", ["1", "2"], ["4111111111111111"]),
}
CONSTRAINTS = {
    "string": [{}, {}, {"max_length": 3}, {"enum": ["a", "b"]}, {"unique": True}, {"classification": "personal"}],
    "integer": [{}, {}, {"minimum": 0}, {"maximum": 9}, {"minimum": 2, "tolerance": 1}],
    "number": [{}],
}
RULES = [
    {"assert": "n > 0"},
    {"assert": "n < 9", "where": "id = 'a'"},
    {"unique": ["id", "n"]},
    {"metric": "SELECT sum(n) FROM batch", "maximum": 4},
    {"metric": "SELECT count(*) - count(DISTINCT b) FROM batch b", "maximum": 0},
    {"metric": "SELECT min(length(CAST(#2 AS VARCHAR))) FROM batch", "minimum": 2},
    {"violations": "SELECT * FROM batch WHERE n < 0"},
    {"violations": "SELECT *, count(*) FROM batch GROUP BY ALL HAVING count(*) > 1"},
    {"violations": "SELECT * FROM batch t(x, y) WHERE CAST(y AS VARCHAR) IN ('1', '-1')"},
    {"violations": "SELECT id FROM batch NATURAL JOIN (SELECT 'a' AS id, 'z' AS note, 0 AS qty)"},
    {"violations": "SELECT 1 FROM (SELECT 'a' AS note) WHERE EXISTS (SELECT 1 FROM batch WHERE id = note)"},
]
SEVERITIES = ["block", "waivable", "quarantine", "warn"]
SETTINGS = {
    "extra_columns": ["warn", "block", "ignore"],
    "privacy": [{"severity": "warn"}, {"severity": "block"}, {"severity": "block", "except": ["note"]}],
    "volume": [{"min_rows": 1}, {"min_rows": 3}, {"max_rows": 2}],
    "max_quarantined": ["1%", "50%", "1"],
    "source": [{"limits": {"columns": 3}}, {"limits": {"field_bytes": 9}}, {"null_values": ["x"]}, {"format": "csv"}],
    "samples": [0, 5],
}


def add_column(rng, document):
    name = rng.choice([name for name in COLUMNS if all(name != column["name"] for column in document["schema"])])
    kind = COLUMNS[name][0]
    column = {"name": name, "type": kind, **rng.choice(CONSTRAINTS[kind])}
    if rng.random() < 0.15:
        column["aliases"] = [rng.choice(["TAX-ID", "Note", "card"])]
    document["schema"].insert(rng.randint(0, len(document["schema"])), column)


def add_rule(rng, document):
    rule = {"id": f"r{rng.randrange(10**6)}", "severity": rng.choice(["block", "block", "warn"]), **rng.choice(RULES)}
    document.setdefault("rules", []).append(rule)


def reorder_columns(rng, document):
    rng.shuffle(document["schema"])


def change_setting(rng, document):
    key = rng.choice(list(SETTINGS))
    document[key] = rng.choice(SETTINGS[key])


def change_constraint(rng, document):
    column = rng.choice(document["schema"])
    column.update(rng.choice([*CONSTRAINTS[column["type"]], {"required": rng.random() < 0.5}]))


def change_enforcement(rng, document):
    block = rng.choice([*document["schema"], *document.get("rules", ())])
    block.update(rng.choice([{"severity": rng.choice(SEVERITIES)}, {"tolerance": 1}, {"warn_until": "2999-01-01"}]))


def remove_something(rng, document):
    block = rng.choice([document, *document["schema"], *document.get("rules", ())])
    if keys := sorted(block.keys() - {"name", "type", "owner", "schema", "id"}):
        del block[rng.choice(keys)]


STEPS = [add_column] * 3 + [add_rule, reorder_columns, change_setting, change_constraint, change_enforcement]


def load(document):
    try:
        return contract_from_document(parse_document(json.dumps(document), "c.yaml"))
    except ContractError:
        return None


def random_document(rng):
    columns = [{"name": "id", "type": "string", "required": rng.random() < 0.85}, {"name": "n", "type": "integer"}]
    if rng.random() < 0.3:
        columns.append({"name": "tax_id", "type": "string", "max_length": 3})
    document = {"name": "things", "owner": {"team": "t"}, "schema": columns}
    for step in (add_rule, change_setting, change_setting, change_constraint, change_enforcement):
        if rng.random() < 0.6:
            step(rng, document)
    return document


def random_delivery(rng, contract):
    declared = [column.name for column in contract.columns]
    names = [name for name in COLUMNS if rng.random() < (0.85 if name in declared else 0.1)] or declared[:1]
    if rng.random() < 0.1:
        names = [rng.choice(declared)]
    rows = [
        {name: rng.choice(COLUMNS[name][2 if rng.random() < 0.15 else 1]) for name in names}
        for _ in range(rng.randint(1, 3))
    ]
    if rng.random() < 0.3:
        rows.append(rows[0] | {name: rng.choice(COLUMNS[name][1]) for name in names if name not in ("id", "n")})
    return "".join(",".join(cells) + "\n" for cells in [names, *(row.values() for row in rows)])


def refusals_kept(seed, folder):
    """Try one edit, and return how many refusals it was seen to keep."""
    rng = random.Random(seed)
    before = random_document(rng)
    after = deepcopy(before)
    for step in rng.choices([*STEPS, remove_something], k=rng.randint(1, 2)):
        step(rng, after)
    old, new = load(before), load(after)
    if old is None or new is None or old == new or compare(old, new, NOW).needs_approval:
        return 0
    kept = 0
    for _ in range(3):
        path = folder / "delivery.csv"
        path.write_text(random_delivery(rng, new))
        if not check(path, old).ok:
            assert not check(path, new).ok, f"seed {seed}\n{before}\n{after}\n{path.read_text()}"
            kept += 1
    return kept


def test_a_free_edit_keeps_every_refused_delivery_refused(tmp_path):
    assert sum(refusals_kept(seed, tmp_path) for seed in range(15)) >= 3


@pytest.mark.proof
def test_many_free_edits_keep_every_refused_delivery_refused(tmp_path):
    edits = int(os.environ.get("FREE_EDITS", "150"))  # Raise it for a longer search.
    kept = sum(refusals_kept(seed, tmp_path) for seed in range(100, 100 + edits))
    print(f"{kept} refusals kept")
    assert kept >= edits // 10
