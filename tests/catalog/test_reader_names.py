import pytest


@pytest.mark.parametrize(
    ("column", "warned"),
    [
        ("{name: İL, type: string}", True),
        ("{name: a, type: list, items: {type: struct, fields: [{name: İL, type: string}]}}", True),
        ("{name: ÖL, type: string, aliases: [İL]}", False),
    ],
)
def test_lint_points_out_a_name_that_trino_reads_as_null(project, column, warned):
    project.contract("name: places", "owner: {team: t}", f"schema: [{column}]", name="places")
    ran = project.cli("lint")
    assert ran.code == 0 and ("Trino would read 'İL' as null" in ran.out + ran.err) == warned
