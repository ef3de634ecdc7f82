"""The contract's key `dagster` takes what Dagster takes."""

import dagster as dg
import pytest

from gate_pipeline import ContractError, load_contract
from gate_pipeline.contract.dagster_settings import DagsterSettings
from tests.support.project import PAYMENTS

NAMES = ["a", "A_1", "a-b", "a.b", "a b", "a/b", "a/b/c", "/a", "é", "", "x" * 63, "x" * 64]


def accepts(make, **arguments):
    try:
        make(**arguments)
    except (ValueError, dg.DagsterError):
        return False
    return True


def asset(**arguments):
    return dg.asset(lambda: None, name="x", **arguments)


@pytest.mark.parametrize("text", NAMES)
def test_it_agrees_with_dagster(text):
    assert accepts(DagsterSettings, group=text) == accepts(asset, group_name=text)
    for tags in ({text: "v"}, {"k": text}):
        assert accepts(DagsterSettings, tags=tags) == accepts(asset, tags=tags)
    assert accepts(DagsterSettings, key_prefix=[text]) <= accepts(asset, key_prefix=[text])


def test_one_part_needs_no_list_and_a_tag_is_text(project):
    settings = load_contract(project.contract(PAYMENTS, "dagster: {key_prefix: lake, tags: {pii: no, n: 1.0}}")).dagster
    assert (settings.key_prefix, settings.tags) == (("lake",), {"pii": "no", "n": "1.0"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key_prefix: lake/shop", r"'lake/shop' cannot be part of an asset key in Dagster.*\[lake, shop\]"),
        ("group: my-team", "'my-team' cannot be a group"),
        ("tags: {owner: Data Team}", "'Data Team' cannot be a tag's value"),
        ("group_name: x", "Did you mean 'group'"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(project, text, message):
    with pytest.raises(ContractError, match=rf"payments.yaml:8: .*{message}"):
        load_contract(project.contract(PAYMENTS, f"dagster: {{{text}}}"))
