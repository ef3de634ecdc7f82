import polars as pl

from tests.project import DAY, DAY2, failed, payments


def test_a_good_day_is_served_and_a_bad_one_is_not(project):
    project.contract()
    assert project.run(payments("a", "b")).outcome == "published"
    refused = project.run(payments("b", "c"), DAY2)
    assert (refused.outcome, failed(refused)) == ("blocked", ["id.unique"])
    assert project.served("id, partition_key") == [("a", DAY), ("b", DAY)]
    assert pl.read_delta(project.store / "serving/payments")["id"].to_list() == ["a", "b"]


def test_delivering_a_then_b_then_a_again_serves_a(project):
    project.contract()
    for ids in (["a"], ["b"], ["a"]):
        assert project.run(payments(*ids)).outcome == "published"
        assert project.served() == ids
    assert project.gate.run("payments", DAY).outcome == "unchanged"
