"""The tutorial without a browser. tests/ui/test_tutorial.py does its steps in the Dagster UI."""

from tests.docs.examples import DOCS, run_page


def test_the_tutorial_does_what_it_says(project):
    exit_codes = []

    def run_without_dagster(_clicks):
        exit_codes.append(project.cli("run", "orders", "--from", "2024-03-01").code)

    assert run_page(DOCS / "tutorial.md", project, run_without_dagster)
    assert exit_codes == [1, 0]
    assert project.served("order_id", "orders") == ["A-1", "A-2", "A-3", "A-4", "A-5"]
    assert len(project.events("released", "orders")) == 3
