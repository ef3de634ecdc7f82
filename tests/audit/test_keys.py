from tests.support.contract_edits import VERSION_2, approved
from tests.support.project import DAY, DAY2, failed
from tests.support.rule_cases import DAILY, failures, lines, statuses

KEYS = """
    volume: {min_rows: 0}
    schema: [{name: a, type: string, unique: true}, {name: b, type: integer, unique: partition}]
    rules:
      - {id: pair, unique: [a, b]}
      - {id: daily_pair, unique: [a, b], scope: partition}
      - {id: large, unique: a, where: b > 5}
"""
CUSTOMERS = "name: customers\nowner: {team: crm}\nschema: [{name: id, type: string}, {name: shop, type: integer}]"
ORDERS = """
    volume: {min_rows: 0}
    schema: [{name: customer, type: string, references: customers.id}, {name: shop, type: integer}]
    rules:
      - {id: pair, references: {columns: [customer, shop], dataset: customers, to: [id, shop]}}
      - {id: guests, references: {columns: customer, dataset: customers, to: id, except: [guest]}}
"""


def customers(project, content):
    return project.gate.run("customers", data=project.write("customers.csv", content))


def test_every_row_that_shares_a_key_fails_and_nulls_share_none(project):
    project.contract(DAILY, KEYS)
    report = project.run("a,b\nx,1\ny,2\nx,1\n,3\n,4\nx,9\n")
    assert failures(report) == {"a.unique": 3, "b.unique": 2, "pair": 2, "daily_pair": 2}
    assert (report.rule("a.unique").message, lines(report, "a.unique")) == ("3 rows share 1 key", [2, 4, 7])


def test_a_key_is_unique_across_partitions_but_may_replace_itself(project):
    project.contract(DAILY, KEYS)
    assert project.run("a,b\nx,1\n").outcome == project.run("a,b\nx,1\ny,2\n").outcome == "published"
    report = project.run("a,b\nx,1\nz,2\n", DAY2)
    assert failures(report) == {"a.unique": 1, "pair": 1}
    assert report.rule("a.unique").samples[0].note == f"also in {DAY}"
    assert project.run("a,b\n", DAY2).outcome == "published"


def test_snapshots_do_not_clash(project):
    project.contract(DAILY.replace("daily", "daily, serve: latest"), KEYS)
    assert [project.run("a,b\nx,1\n", day).outcome for day in (DAY, DAY2)] == ["published"] * 2


def test_without_a_store_a_table_wide_key_never_passes(project):
    project.contract(DAILY, KEYS)
    assert statuses(project.check("a,b\nx,1\ny,2\n"), "a.unique", "b.unique") == ["skipped", "passed"]
    assert project.check("a,b\nx,1\nx,2\n").rule("a.unique").status == "failed"
    project.contract(DAILY, KEYS.replace("unique: true", "unique: true, tolerance: 2"))
    assert project.check("a,b\nx,1\nx,2\n").rule("a.unique").status == "skipped"


def test_references_need_a_served_parent_that_has_the_key(project):
    project.contract(CUSTOMERS, name="customers")
    project.contract(DAILY, ORDERS)
    early = project.run("customer,shop\nA,1\n")
    assert (early.outcome, early.rule("pair").message) == ("blocked", "customers serves nothing yet")
    customers(project, "id,shop\nA,1\n,2\n")
    assert project.gate.run("payments", DAY).outcome == "published"
    assert project.run("customer,shop\n", DAY2).outcome == "published"
    report = project.run("customer,shop\nA,1\nA,2\nguest,\nB,1\n,1\n", DAY2)
    assert [lines(report, each) for each in ("customer.references", "pair", "guests")] == [[4, 5], [3, 5], [5]]


def test_a_row_may_refer_to_its_own_batch(project):
    project.contract(DAILY, "schema: [{name: id, type: int}, {name: parent, type: int, references: payments.id}]")
    assert lines(project.run("id,parent\n1,\n2,1\n3,9\n"), "parent.references") == [4]


def test_a_parent_that_drops_referenced_keys_is_warned_and_published(project):
    project.contract(CUSTOMERS, name="customers")
    project.contract(DAILY, "schema: [{name: customer, type: string, references: customers.id}]")
    customers(project, "id,shop\nA,1\nB,1\n")
    project.run("customer\nA\nA\n")
    assert customers(project, "id,shop\nA,1\nC,1\n").rule("references.dropped").status == "passed"
    report = customers(project, "id,shop\nC,1\n")
    assert (report.outcome, failed(report)) == ("published", ["references.dropped"])
    assert "2 served rows of payments" in report.rule("references.dropped").message

    approved(project, CUSTOMERS.replace("name: id", "name: key"), VERSION_2, name="customers")
    report = customers(project, "key,shop\nA,1\n")
    assert report.outcome == "published"
    assert "There is no column 'id'" in report.rule("references.dropped").message
