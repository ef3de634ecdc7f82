"""ODCS quality rules: library metrics, SQL, text, and other tools' checks."""

import re
from contextlib import suppress
from decimal import Decimal

from gate_pipeline.catalog.dialects.draft import SEVERITIES, Draft
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.settings import DESCRIPTIVE, ENGINE, apply_settings
from gate_pipeline.catalog.dialects.patterns import whole
from gate_pipeline.catalog.dialects.places import Place
from gate_pipeline.catalog.dialects.thresholds import NO_FAILURES, Keys, Threshold, repeats
from gate_pipeline.contract import sql
from gate_pipeline.contract.quoting import quoted, sql_value

_OPERATORS = {
    "mustBe": "=",
    "mustNotBe": "<>",
    "mustBeGreaterThan": ">",
    "mustBeGreaterOrEqualTo": ">=",
    "mustBeLessThan": "<",
    "mustBeLessOrEqualTo": "<=",
    # The standard defines it as mustBeGreaterThan and mustBeLessThan.
    "mustBeBetween": "inside",
    "mustNotBeBetween": "outside",
}
_COMMON = f"{DESCRIPTIVE} name dimension method businessImpact schedule scheduler"
_COMPARING = f"unit {' '.join(_OPERATORS)}"
_KEYS = {
    "text": "",
    "library": f"metric rule arguments validValues {_COMPARING}",
    "sql": f"query {_COMPARING}",
    "custom": f"engine implementation {_COMPARING}",
}
_NAMES_IN_3_0 = {
    "duplicateCount": "duplicateValues",
    "validValues": "invalidValues",
    "nullCheck": "nullValues",
    "nullCount": "nullValues",
}
_ARGUMENTS = {
    "nullValues": "",
    "missingValues": "missingValues",
    "invalidValues": "validValues pattern",
    "duplicateValues": "properties",
    "rowCount": "",
}
_UNITS = {"rows": "rows", "row": "rows", "count": "rows", "percent": "%", "percentage": "%", "%": "%"}
_COUNTED = r"SELECT count\(\*\) FROM "
_ASSERT = re.compile(rf"{_COUNTED}batch WHERE \((?P<assert>.+)\) IS NOT TRUE", re.DOTALL)
_NARROWED = re.compile(rf"{_COUNTED}batch WHERE \((?P<where>.+?)\) AND \((?P<assert>.+)\) IS NOT TRUE", re.DOTALL)
_VIOLATIONS = re.compile(rf"{_COUNTED}\((?P<violations>.+)\) AS violations", re.DOTALL)


def add_quality(draft: Draft, table: Node, element: Node, place: Place | None) -> None:
    for node in element["quality"].entries():
        told = (("metric", "library"), ("rule", "library"), ("query", "sql"), ("engine", "custom"))
        kind = node["type"].choice({name: name for name in _KEYS}, next((k for key, k in told if node[key]), "text"))
        node.only(f"type severity {_KEYS[kind]}", _COMMON)
        if kind == "custom" and node["engine"].text() == ENGINE:
            _native(draft, node)
            continue
        metric = node["metric"] or node["rule"]
        default = "_".join([*([place.title] if place else []), metric.text() if metric else kind])
        title = named.text() if (named := node["id"] or node["name"]) else default
        severity = node["severity"].choice(SEVERITIES, "block")
        for keys in _rules(draft, table, node, kind, place):
            if not (named or node["customProperties"]) and severity == "block" and _as_volume(draft, node, keys):
                continue
            rule = draft.rule(title, node, keys, severity)
            if kind != "text":
                rule.copy_text("description", node["description"])
            apply_settings(rule, node)


def _native(draft: Draft, node: Node) -> None:
    node.only("type severity engine implementation", _COMMON)
    rule = Block(node)
    rule.copy_text("id", node["id"])
    rule.copy_text("description", node["description"])
    if node["severity"]:
        rule.put("severity", node["severity"].choice(SEVERITIES), node["severity"])
    rule.overlay(node["implementation"])
    apply_settings(rule, node)
    draft.data["rules"].append(rule)


def _rules(draft: Draft, table: Node, node: Node, kind: str, place: Place | None) -> list[Keys]:
    if kind == "text":
        return [{"prose": (node["description"] or node["name"] or node["description"]).text()}]
    if kind == "custom":
        return [{"unsupported": f"a check for {node['engine'].text()}: {node['implementation'].words()}"}]
    thresholds = [_threshold(key, node[key], kind == "sql") for key in _OPERATORS if node[key]]
    if kind == "library":
        written = (node["metric"] or node["rule"] or node["metric"]).text()
        metric = _NAMES_IN_3_0.get(written, written)
        if metric not in _ARGUMENTS:
            why = f"the metric {written} (the gate knows {', '.join(_ARGUMENTS)}): {node.words()}"
            return [{"unsupported": why}]
        if not thresholds and node["rule"] and metric != "rowCount":
            thresholds = [NO_FAILURES]
    if not thresholds:
        node.refuse(f"This rule compares its result with nothing. Add one of {', '.join(_OPERATORS)}.")
    if kind == "library":
        return [_library(draft, node, metric, each, place) for each in thresholds]
    return [_query(draft, table, node["query"], each, place) for each in thresholds]


def _threshold(key: str, node: Node, any_result: bool) -> Threshold:
    if key.endswith("Between"):
        ends = [each.number() for each in node.entries()]
        if len(ends) != 2 or Decimal(ends[0]) >= Decimal(ends[1]):
            node.refuse(f"'{key}' takes two numbers, the smaller first, like [0, 100].")
        return Threshold(_OPERATORS[key], tuple(ends))
    if any_result and key in ("mustBe", "mustNotBe") and node.text().lower() in ("true", "false"):
        return Threshold(_OPERATORS[key], (node.text().lower(),))
    return Threshold(_OPERATORS[key], (node.number(),))


def _as_volume(draft: Draft, node: Node, keys: Keys) -> bool:
    """Bounds on the row count become `volume`, so that a minimum of 0 allows an empty batch."""
    bounds = {f"{key[:3]}_rows": keys[key] for key in ("minimum", "maximum") if key in keys}
    plain = keys.get("metric") == "SELECT count(*) FROM batch" and bounds and all(map(str.isdigit, bounds.values()))
    if not plain or bounds.keys() & draft.data.get("volume", {}).keys():
        return False
    for key, bound in bounds.items():
        draft.data.block("volume", node).put(key, bound, node)
    return True


def _library(draft: Draft, node: Node, metric: str, threshold: Threshold, place: Place | None) -> Keys:
    arguments, percent = node["arguments"], node["unit"].choice(_UNITS, "rows") == "%"
    arguments.only(_ARGUMENTS[metric])
    if node["validValues"] and metric != "invalidValues":
        node["validValues"].refuse("'validValues' belongs to the metric invalidValues.")
    if metric == "rowCount":
        if percent:
            return {"unsupported": f"a row count in percent (of what, it does not say): {node.words()}"}
        return threshold.on_count("SELECT count(*) FROM batch")
    if metric == "duplicateValues":
        return _duplicates(draft, node, threshold, place, percent)
    if place is None:
        node.refuse(f"{metric} counts the values of one property. Move this rule under it.")
    value = place.value
    if metric == "invalidValues":
        valid, pattern = arguments["validValues"] or node["validValues"], arguments["pattern"]
        if not (valid or pattern):
            node.refuse("invalidValues needs 'validValues' or 'pattern' under 'arguments'.")
        tests = [place.among(valid.entries())] if valid else []
        try:
            tests += [f"regexp_full_match({place.as_text}, {sql_value(whole(pattern.text()))})"] if pattern else []
        except sql.SqlError as error:
            return {"unsupported": f"{place.title} matches {pattern.value} (RE2 cannot compile it: {error})"}
        condition = f"{value} IS NULL OR {' AND '.join(tests)}"
    else:
        condition = f"{value} IS NOT NULL"
        if metric == "missingValues":
            given = arguments["missingValues"]
            markers = given.entries() if given else [Node(node.document, node.where, "")]
            condition += f" AND NOT ({place.among(markers, lenient=True)})"
    if place.lists and threshold.tolerance(percent) != "0":
        return {"unsupported": f"{metric} of {place.title} (inside a list, only none can be asked): {node.words()}"}
    return threshold.on_rows(place.for_row(condition), percent=percent)


def _duplicates(draft: Draft, node: Node, threshold: Threshold, place: Place | None, percent: bool) -> Keys:
    names = [draft.column(each.text(), each)["name"] for each in node["arguments"]["properties"].listed()]
    if place and not names:
        if not place.is_column:
            return {"unsupported": f"duplicateValues of {place.title} (a nested value cannot be a key)"}
        names = [place.title]
    if not names:
        node.refuse("On an object, duplicateValues needs 'properties' under 'arguments': the columns of the key.")
    if threshold.tolerance(percent) == "0":
        return {"unique": names}
    return threshold.on_count(f"SELECT coalesce(sum(copies - 1), 0) FROM {repeats(names)}", percent)


def _query(draft: Draft, table: Node, node: Node, threshold: Threshold, place: Place | None) -> Keys:
    text = node.text().strip().rstrip("; \n")
    column = r"\$?\{(?:property|column|field)\}"
    if re.search(column, text):
        if place is None:
            node.refuse("This query names {property}, but is on an object. Move it under the property.")
        text = re.sub(f'"{column}"|{column}', lambda _: place.value, text)
    # The query was written for the physical table, whose names the batch may not have.
    renamed = [
        f", {quoted(each['name'].text())} AS {quoted(alias.text())}"
        for each in table["properties"].entries()
        if (alias := each["physicalName"]) and alias.text().lower() != each["name"].text().lower()
        if re.search(rf"\b{re.escape(alias.text())}\b", text, re.IGNORECASE)
    ]
    physical = (table["physicalName"] or table["name"]).text()
    by_name = physical.lower() != draft.data["name"] and re.search(rf"\b{re.escape(physical)}\b", text, re.IGNORECASE)
    rows = quoted(physical) if renamed or by_name else "batch"
    text = re.sub(r'("?)\$?\{(?:object|table|model)\}\1', lambda _: rows, text)
    if renamed or by_name:
        text = f"WITH {rows} AS (SELECT *{''.join(renamed)} FROM batch) SELECT * FROM (\n{text}\n)"
    return (threshold == NO_FAILURES and _counted_rows(text)) or threshold.on_query(text)


def _counted_rows(text: str) -> Keys | None:
    """The assert or violations that `gate convert` wrote as a count. As those, they name the rows that fail."""
    for form in (_NARROWED, _ASSERT, _VIOLATIONS):
        if match := form.fullmatch(text):
            # Each part parses alone only if the brackets around it were a pair.
            with suppress(sql.SqlError):
                for key, part in match.groupdict().items():
                    (sql.query if key == "violations" else sql.expression)(part)
                return match.groupdict()
    return None
