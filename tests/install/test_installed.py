import subprocess

import pytest

pytestmark = pytest.mark.install


@pytest.mark.parametrize(("origin", "demos"), [("from_wheel", 2), ("from_git", 1)])
def test_an_installed_package_runs_the_demo_and_a_day(request, tmp_path, origin, demos):
    programs = request.getfixturevalue(origin)

    def gate(*arguments):
        return subprocess.run([programs / "gate", *arguments], cwd=tmp_path, capture_output=True, text=True)

    # A second demo finds no new files for its backfill, which refused three days in the first.
    for refusals in (11, 3)[:demos]:
        demo = gate("demo")
        assert (demo.returncode, demo.stdout.count("BLOCKED")) == (0, refusals), demo.stderr
        assert ("Three are refused" in demo.stdout) == (refusals > 3)
        assert ("customers  UNCHANGED" in demo.stdout) == (refusals == 3)
    assert gate("run", "payments", "--partition", "2026-10-02").returncode == 0
    assert gate("run", "payments", "--partition", "2026-10-03").returncode == 1
    assert gate("query", "SELECT count(*) AS n FROM payments", "--format", "csv").stdout == "n\n844\n"
