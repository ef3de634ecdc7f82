"""ODCS foreign keys, and the names by which they point at objects and properties."""

import re

from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.settings import apply_settings, setting


def dataset_of(table: Node) -> str:
    renamed = setting(table, "name")
    return renamed.text() if renamed else slug(table["name"].text())


def is_called(element: Node, name: str) -> bool:
    return name in (element["name"].value, element["physicalName"].value)


def add_relationships(draft: Draft, root: Node, table: Node, element: Node, column: Block | None) -> None:
    for node in element["relationships"].entries():
        node.only("type to" if column else "type from to", "id description customProperties")
        node["type"].choice({"foreignkey": "key"}, "key")
        sources = [(dataset_of(table), column["name"])] if column else _resolved(root, node["from"])
        targets = _resolved(root, node["to"])
        title = node["id"].text() if node["id"] else f"{'_'.join(name for _, name in sources) or 'key'}_references"
        if not sources or len({dataset for dataset, _ in targets}) != 1:
            words = f"{node['from'].words() if column is None else column['name']} refers to {node['to'].words()}"
            why = "the gate follows keys of top-level properties into one object, and ids only within this file"
            draft.rule(title, node, {"unsupported": f"{words} ({why})"})
            continue
        if any(dataset != dataset_of(table) for dataset, _ in sources):
            node["from"].refuse(f"'from' must name properties of '{table['name'].value}'. Move it to its own object.")
        parent, names = targets[0][0], [name for _, name in targets]
        rule = Block(node)
        apply_settings(rule, node)
        if column and "references" not in column and len(names) == 1 and not rule:
            column.put("references", f"{parent}.{names[0]}", node)
        else:
            reference = Block(node, {"columns": [name for _, name in sources], "dataset": parent, "to": names})
            apply_settings(draft.rule(title, node, {"references": reference}), node)


def _resolved(root: Node, node: Node) -> list[tuple[str, str]]:
    """The dataset and column of each reference, or nothing if any cannot be followed."""
    if not node.listed():
        node.refuse(f"{node.label} is missing. Give it like customers.id.")
    found = [_target(root, each) for each in node.listed()]
    return [] if None in found else [each for each in found if each]


def _target(root: Node, node: Node) -> tuple[str, str] | None:
    tables, text = root["schema"].entries(), node.text().removeprefix("#")
    if by_id := re.fullmatch(r"/?schema/([^/]+)/properties/([^/]+)", text):
        for table in (each for each in tables if by_id[1] in (each["id"].value, each["name"].value)):
            for column in table["properties"].entries():
                if by_id[2] in (column["id"].value, column["name"].value):
                    return dataset_of(table), column["name"].text()
        node.refuse(f"Nothing in this file has the ids in '{text}'. Correct them, or write it like customers.id.")
    named = re.fullmatch(r"(?:[^#]*#)?([^./#]+)\.([^./#]+)", text)
    if not named:
        return None
    for table in (each for each in tables if "#" not in text and is_called(each, named[1])):
        columns = (each["name"].text() for each in table["properties"].entries() if is_called(each, named[2]))
        return dataset_of(table), next(columns, named[2])
    return slug(named[1]), named[2]
