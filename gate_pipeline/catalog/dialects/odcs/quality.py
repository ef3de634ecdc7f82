"""ODCS quality rules: library metrics, SQL, text, and other tools' checks."""

import re
from contextlib import suppress
from decimal import Decimal

from gate_pipeline.catalog.dialects.draft import SEVERITIES, Draft
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.odcs.settings import DESCRIPTIVE, ENGINE, apply_settings
from gate_pipeline.catalog.dialects.patterns import as_full_match
from gate_pipeline.catalog.dialects.thresholds import NO_FAILURES, RuleKeys, Threshold, duplicate_keys
from gate_pipeline.catalog.dialects.value_ref import ValueRef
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
_TYPE_IMPLIED_BY = {"metric": "library", "rule": "library", "query": "sql", "engine": "custom"}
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
_COUNT_FROM = r"SELECT count\(\*\) FROM "
_ASSERT = re.compile(rf"{_COUNT_FROM}batch WHERE \((?P<assert>.+)\) IS NOT TRUE", re.DOTALL)
_FILTERED = re.compile(rf"{_COUNT_FROM}batch WHERE \((?P<where>.+?)\) AND \((?P<assert>.+)\) IS NOT TRUE", re.DOTALL)
_VIOLATIONS = re.compile(rf"{_COUNT_FROM}\((?P<violations>.+)\) AS violations", re.DOTALL)


def add_quality(draft: Draft, table: Node, element: Node, ref: ValueRef | None) -> None:
    for node in element["quality"].entries():
        implied = next((kind for key, kind in _TYPE_IMPLIED_BY.items() if node[key]), "text")
        kind = node["type"].one_of(_KEYS, implied)
        node.check_keys(f"type severity {_KEYS[kind]}", _COMMON)
        if kind == "custom" and node["engine"].text() == ENGINE:
            _add_native_rule(draft, node)
            continue
        metric = node["metric"] or node["rule"]
        measure = metric.text() if metric else kind
        default = f"{ref.title}_{measure}" if ref else measure
        named = node["id"] or node["name"]
        title = named.text() if named else default
        severity = node["severity"].choice(SEVERITIES, "block")
        for keys in _rules(draft, table, node, kind, ref):
            if not (named or node["customProperties"]) and severity == "block" and _add_as_volume(draft, node, keys):
                continue
            rule = draft.add_rule(title, node, keys, severity)
            if kind != "text":
                rule.copy_text("description", node["description"])
            apply_settings(rule, node)


def _add_native_rule(draft: Draft, node: Node) -> None:
    node.check_keys("type severity engine implementation", _COMMON)
    rule = Block(node)
    rule.copy_text("id", node["id"])
    rule.copy_text("description", node["description"])
    if node["severity"]:
        rule.put("severity", node["severity"].choice(SEVERITIES), node["severity"])
    rule.overlay(node["implementation"])
    apply_settings(rule, node)
    draft.data["rules"].append(rule)


def _rules(draft: Draft, table: Node, node: Node, kind: str, ref: ValueRef | None) -> list[RuleKeys]:
    if kind == "text":
        return [{"prose": (node["description"] or node["name"] or node["description"]).text()}]
    if kind == "custom":
        return [{"unsupported": f"a check for {node['engine'].text()}: {node['implementation'].one_line()}"}]
    thresholds = [_threshold(key, node[key], kind == "sql") for key in _OPERATORS if node[key]]
    if kind == "library":
        written = (node["metric"] or node["rule"] or node["metric"]).text()
        metric = _NAMES_IN_3_0.get(written, written)
        if metric not in _ARGUMENTS:
            why = f"the metric {written} (the gate knows {', '.join(_ARGUMENTS)}): {node.one_line()}"
            return [{"unsupported": why}]
        if not thresholds and node["rule"] and metric != "rowCount":
            thresholds = [NO_FAILURES]
    if not thresholds:
        node.refuse(f"This rule compares its result with nothing. Add one of {', '.join(_OPERATORS)}.")
    if kind == "library":
        return [_library_rule(draft, node, metric, threshold, ref) for threshold in thresholds]
    return [_sql_rule(draft, table, node["query"], threshold, ref) for threshold in thresholds]


def _threshold(key: str, node: Node, allow_boolean: bool) -> Threshold:
    if key.endswith("Between"):
        ends = [end.number() for end in node.entries()]
        if len(ends) != 2 or Decimal(ends[0]) >= Decimal(ends[1]):
            node.refuse(f"'{key}' takes two numbers, the smaller first, like [0, 100].")
        return Threshold(_OPERATORS[key], tuple(ends))
    if allow_boolean and key in ("mustBe", "mustNotBe") and node.text().lower() in ("true", "false"):
        return Threshold(_OPERATORS[key], (node.text().lower(),))
    return Threshold(_OPERATORS[key], (node.number(),))


def _add_as_volume(draft: Draft, node: Node, keys: RuleKeys) -> bool:
    """Store row-count bounds as `volume`, where a minimum of 0 allows an empty batch. Returns whether it did."""
    bounds = {f"{key[:3]}_rows": keys[key] for key in ("minimum", "maximum") if key in keys}
    plain = keys.get("metric") == "SELECT count(*) FROM batch" and bounds and all(map(str.isdigit, bounds.values()))
    if not plain or bounds.keys() & draft.data.get("volume", {}).keys():
        return False
    for key, bound in bounds.items():
        draft.data.ensure_block("volume", node).put(key, bound, node)
    return True


def _library_rule(draft: Draft, node: Node, metric: str, threshold: Threshold, ref: ValueRef | None) -> RuleKeys:
    arguments = node["arguments"]
    percent = node["unit"].choice(_UNITS, "rows") == "%"
    arguments.check_keys(_ARGUMENTS[metric])
    if node["validValues"] and metric != "invalidValues":
        node["validValues"].refuse("'validValues' belongs to the metric invalidValues.")
    if metric == "rowCount":
        if percent:
            return {"unsupported": f"a row count in percent (of what, it does not say): {node.one_line()}"}
        return threshold.on_count("SELECT count(*) FROM batch")
    if metric == "duplicateValues":
        return _duplicates_rule(draft, node, threshold, ref, percent)
    if ref is None:
        node.refuse(f"{metric} counts the values of one property. Move this rule under it.")
    value = ref.sql
    if metric == "invalidValues":
        valid, pattern = arguments["validValues"] or node["validValues"], arguments["pattern"]
        if not (valid or pattern):
            node.refuse("invalidValues needs 'validValues' or 'pattern' under 'arguments'.")
        tests = [ref.is_in(valid.entries())] if valid else []
        try:
            if pattern:
                tests.append(f"regexp_full_match({ref.as_text}, {sql_value(as_full_match(pattern.text()))})")
        except sql.SqlError as error:
            return {"unsupported": f"{ref.title} matches {pattern.value} (RE2 cannot compile it: {error})"}
        condition = f"{value} IS NULL OR {' AND '.join(tests)}"
    else:
        condition = f"{value} IS NOT NULL"
        if metric == "missingValues":
            given = arguments["missingValues"]
            markers = given.entries() if given else [Node(node.document, node.where, "")]
            condition += f" AND NOT ({ref.is_in(markers, lenient=True)})"
    if ref.lists and threshold.tolerance(percent) != "0":
        return {"unsupported": f"{metric} of {ref.title} (inside a list, only none can be asked): {node.one_line()}"}
    return threshold.on_rows(ref.for_row(condition), percent=percent)


def _duplicates_rule(draft: Draft, node: Node, threshold: Threshold, ref: ValueRef | None, percent: bool) -> RuleKeys:
    names = [draft.column(entry.text(), entry)["name"] for entry in node["arguments"]["properties"].as_list()]
    if ref and not names:
        if not ref.is_column:
            return {"unsupported": f"duplicateValues of {ref.title} (a nested value cannot be a key)"}
        names = [ref.title]
    if not names:
        node.refuse("On an object, duplicateValues needs 'properties' under 'arguments': the columns of the key.")
    if threshold.tolerance(percent) == "0":
        return {"unique": names}
    return threshold.on_count(f"SELECT coalesce(sum(copies - 1), 0) FROM {duplicate_keys(names)}", percent)


def _sql_rule(draft: Draft, table: Node, node: Node, threshold: Threshold, ref: ValueRef | None) -> RuleKeys:
    text = node.text().strip().rstrip("; \n")
    placeholder = r"\$?\{(?:property|column|field)\}"
    if re.search(placeholder, text):
        if ref is None:
            node.refuse("This query names {property}, but is on an object. Move it under the property.")
        text = re.sub(f'"{placeholder}"|{placeholder}', lambda _: ref.sql, text)
    # The query was written for the physical table, whose names the batch may not have.
    renamed = [
        f", {quoted(prop['name'].text())} AS {quoted(alias.text())}"
        for prop in table["properties"].entries()
        if (alias := prop["physicalName"]) and alias.text().lower() != prop["name"].text().lower()
        if re.search(rf"\b{re.escape(alias.text())}\b", text, re.IGNORECASE)
    ]
    physical = (table["physicalName"] or table["name"]).text()
    by_name = physical.lower() != draft.data["name"] and re.search(rf"\b{re.escape(physical)}\b", text, re.IGNORECASE)
    relation = quoted(physical) if renamed or by_name else "batch"
    text = re.sub(r'("?)\$?\{(?:object|table|model)\}\1', lambda _: relation, text)
    if renamed or by_name:
        text = f"WITH {relation} AS (SELECT *{''.join(renamed)} FROM batch) SELECT * FROM (\n{text}\n)"
    return (threshold == NO_FAILURES and _rule_from_count(text)) or threshold.on_query(text)


def _rule_from_count(text: str) -> RuleKeys | None:
    """The assert or violations that `gate convert` wrote as a count. Unlike a count, they name the failing rows."""
    for form in (_FILTERED, _ASSERT, _VIOLATIONS):
        if match := form.fullmatch(text):
            # Each part parses alone only if the brackets around it were a pair.
            with suppress(sql.SqlError):
                for key, part in match.groupdict().items():
                    parse = sql.query if key == "violations" else sql.expression
                    parse(part)
                return match.groupdict()
    return None
