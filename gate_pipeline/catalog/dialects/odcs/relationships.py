"""ODCS foreign keys, and the names by which they point at objects and properties."""

import re

from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.settings import apply_settings, setting


def dataset_of(table: Node) -> str:
    renamed = setting(table, "name")
    return renamed.text() if renamed else slug(table["name"].text())


def has_name(element: Node, name: str) -> bool:
    return name in (element["name"].value, element["physicalName"].value)


def add_relationships(draft: Draft, root: Node, table: Node, element: Node, column: Block | None) -> None:
    for node in element["relationships"].entries():
        node.check_keys("type to" if column else "type from to", "id description customProperties")
        node["type"].one_of(["foreignkey"], "foreignkey")
        sources = [(dataset_of(table), column["name"])] if column else _resolve_all(root, node["from"])
        targets = _resolve_all(root, node["to"])
        title = node["id"].text() if node["id"] else f"{'_'.join(name for _, name in sources) or 'key'}_references"
        if not sources or len({dataset for dataset, _ in targets}) != 1:
            source = node["from"].one_line() if column is None else column["name"]
            why = "the gate follows keys of top-level properties into one object, and ids only within this file"
            draft.add_rule(title, node, {"unsupported": f"{source} refers to {node['to'].one_line()} ({why})"})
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
            apply_settings(draft.add_rule(title, node, {"references": reference}), node)


def _resolve_all(root: Node, node: Node) -> list[tuple[str, str]]:
    """The dataset and column of each reference, or nothing if any cannot be followed."""
    if not node.as_list():
        node.refuse(f"{node.label} is missing. Give it like customers.id.")
    targets = [_resolve(root, entry) for entry in node.as_list()]
    return [] if None in targets else list(filter(None, targets))


def _resolve(root: Node, node: Node) -> tuple[str, str] | None:
    tables, text = root["schema"].entries(), node.text().removeprefix("#")
    if by_id := re.fullmatch(r"/?schema/([^/]+)/properties/([^/]+)", text):
        for table in (entry for entry in tables if by_id[1] in (entry["id"].value, entry["name"].value)):
            for column in table["properties"].entries():
                if by_id[2] in (column["id"].value, column["name"].value):
                    return dataset_of(table), column["name"].text()
        node.refuse(f"Nothing in this file has the ids in '{text}'. Correct them, or write it like customers.id.")
    by_name = re.fullmatch(r"(?:[^#]*#)?([^./#]+)\.([^./#]+)", text)
    if not by_name:
        return None
    for table in (entry for entry in tables if "#" not in text and has_name(entry, by_name[1])):
        columns = (entry["name"].text() for entry in table["properties"].entries() if has_name(entry, by_name[2]))
        return dataset_of(table), next(columns, by_name[2])
    return slug(by_name[1]), by_name[2]
