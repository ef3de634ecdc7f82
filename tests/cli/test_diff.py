import subprocess

import pytest

from tests.support.contract_edits import LAX
from tests.support.contracts import with_columns
from tests.support.project import PAYMENTS

FILE = "contracts/payments.yaml"


@pytest.fixture
def repository(project):
    project.contract(PAYMENTS, "consumers: [{name: board, team: finance}]")
    signed = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*signed, "commit", "-qm", "Start"]):
        subprocess.run(["git", *command], cwd=project.root, check=True)
    return project


def test_diff_against_a_revision_exits_with_whether_it_needs_approval(repository):
    assert repository.cli("diff", "HEAD", FILE).out == "payments  no change\n"
    repository.contract(with_columns("{name: note, type: string}"))
    assert repository.cli("diff", f"HEAD:{FILE}", FILE).code == 0
    repository.contract(LAX.replace("type: string", "type: uuid"))
    ran = repository.cli("diff", "HEAD", FILE)
    assert ran.code == 1
    for part in ("breaking    id: retyped string → uuid", "amount.minimum: block → warn", "Affects board (finance)"):
        assert part in ran.out
    [found] = repository.cli("diff", f"HEAD:{FILE}", FILE, "--format", "json").objects
    assert (found["needs_version"], [c["kind"] for c in found["changes"]]) == (
        True,
        ["breaking", "loosening", "neutral"],
    )
    assert not repository.store.exists()


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("nowhere", "at the revision 'nowhere'"),
        ("HEAD:contracts", "git has no file 'contracts'"),
        ("--output=written", "at the revision '--output=written'"),
        ("gone.yaml", "There is no file gone.yaml"),
        ("data.csv", "two contracts or two data files"),
    ],
)
def test_diff_says_what_it_cannot_read(repository, old, message):
    repository.write("data.csv", "id\na\n")
    ran = repository.cli("diff", "--", old, FILE)
    assert (ran.code, message in ran.err) == (2, True)


def test_diff_of_two_data_files_tells_their_drift(project):
    def rows(header, row):
        return header + "\n" + "".join(f"{row(n)}\n" for n in range(200))

    old = project.write("old.csv", rows("id,n,state,gone,m", lambda n: f"k{n},{n},{('new', 'paid')[n % 2]},x{n},{n}"))
    same = project.write("same.csv", old.read_text().replace("k", "j"))
    states = ("new", "paid", "void")
    new = project.write("new.csv", rows("id,n,state,more,m", lambda n: f"k{n},v{n},{states[n % 3]},{n},{n or ''}"))
    assert project.cli("diff", old, same).code == 0
    ran = project.cli("diff", old, new, "--format", "json")
    assert ran.code == 1
    assert [(each["kind"], each["subject"], each["message"]) for each in ran.objects[0]["changes"]] == [
        ("breaking", "n", "retyped integer → string"),
        ("breaking", "gone", "column removed"),
        ("breaking", "m", "newly nullable"),
        ("loosening", "state.enum", "new value void"),
        ("additive", "more", "optional column added (integer)"),
    ]
