from tests.docs.examples import ROOT, code_blocks, run_page


def test_the_examples_do_what_the_readme_says(project):
    readme = ROOT / "README.md"
    assert run_page(readme, project) == 1
    assert project.served("order_id", "orders") == []
    [program] = code_blocks(readme, "python")
    exec(program, {})
    assert project.served("order_id", "orders") == ["A-17", "A-18"]
