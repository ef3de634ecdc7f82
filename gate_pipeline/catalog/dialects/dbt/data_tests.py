"""dbt's tests and constraints as rules, counting failures as dbt does."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.places import Place
from gate_pipeline.catalog.dialects.thresholds import NO_FAILURES, Keys, Threshold, repeats, rows_where
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.yaml_document import UNTYPED

_CONFIG = "severity where error_if warn_if enabled limit fail_calc"
_HARMLESS = "tags meta store_failures store_failures_as alias schema database group description"
_ARGUMENTS = {
    "not_null": "",
    "unique": "",
    "accepted_values": "values quote",
    "relationships": "to field",
    "dbt_utils.accepted_range": "min_value max_value inclusive",
    "dbt_utils.expression_is_true": "expression",
    "dbt_utils.unique_combination_of_columns": "combination_of_columns quote_columns",
}
#: dbt says when a test fails; a threshold says when it passes.
_OPPOSITE = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "=": "<>", "==": "<>", "!=": "=", "<>": "="}
_CONSTRAINTS = ("not_null", "unique", "primary_key", "foreign_key", "check", "custom")


def relation_name(text: str) -> str | None:
    """The table in `ref('a')`, `ref('package', 'a')`, `source('s', 'a')` or `schema.a`."""
    called = re.fullmatch(r"""\W*(?:ref|source)\(\s*(?:['"][^'"]+['"]\s*,\s*)?['"]([^'"]+)['"]\s*\)[\s}]*""", text)
    plain = re.fullmatch(r"(?:\w+\.)*(\w+)", text.strip())
    return found[1] if (found := called or plain) else None


class _CannotRun(Exception):
    """Why a test that dbt would run cannot be run here."""


@dataclass(frozen=True)
class _Test:
    kind: str
    node: Node
    #: Its arguments and its configuration, wherever the syntax put them.
    given: Mapping[str, Node]

    def __getitem__(self, key: str) -> Node:
        return self.given.get(key, Node(self.node.document, (*self.node.where, key), None))


def _parsed(node: Node) -> _Test:
    if isinstance(node.value, str):
        return _Test(node.value, node, {})
    if node["test_name"]:
        kind, body = node["test_name"].text(), node
    elif len(node.items()) == 1:
        [(kind, body)] = node.items()
    else:
        node.refuse("A test is a name, or a name with its settings indented below it. Check the indentation.")
    if kind in _ARGUMENTS:
        arguments = f"column_name {_ARGUMENTS[kind]}"
        body.only(_CONFIG, f"test_name name arguments config {arguments} {_HARMLESS}")
        body["arguments"].only(_CONFIG, arguments)
        body["config"].only(_CONFIG, _HARMLESS)
    given: dict[str, Node] = {}
    for key, each in (*body.items(), *body["arguments"].items(), *body["config"].items()):
        if given.setdefault(key, each).value != each.value:
            each.refuse(f"'{key}' is also given on line {given[key].line}. Keep one.")
    return _Test(kind, node, given)


class Tests:
    def __init__(self, draft: Draft, datasets: Mapping[str, str]) -> None:
        self.draft = draft
        #: The dataset of each table in the file.
        self.datasets = datasets

    def read(self, element: Node, column: Block | None) -> None:
        for node in element["constraints"].entries():
            self._constraint(node, column)
        for node in (*element["tests"].entries(), *element["data_tests"].entries()):
            test = _parsed(node)
            named = test["name"]
            title = named.text() if named else f"{test.kind}_{column['name']}" if column else test.kind
            if str(test["enabled"].value).lower() == "false":
                self.draft.rule(title, node, {"prose": f"the dbt test {test.kind}, which is disabled"})
                continue
            try:
                self._test(test, title, column)
            except _CannotRun as why:
                about = f" on {column['name']}" if column else ""
                self.draft.rule(title, node, {"unsupported": f"the dbt test {node.words()}{about} ({why})"})

    def _test(self, test: _Test, title: str, column: Block | None) -> None:
        if test.kind not in _ARGUMENTS:
            raise _CannotRun("it is a macro, which only dbt can run")
        read = [test[key] for key in f"{_CONFIG} column_name {_ARGUMENTS[test.kind]}".split() if key != "to"]
        if any(re.search(r"\{[{%]", each.words()) for each in read):
            raise _CannotRun("it uses Jinja")
        if test["fail_calc"] and test["fail_calc"].text().lower().replace(" ", "") != "count(*)":
            raise _CannotRun("it has its own fail_calc")
        if name := test["column_name"]:
            if not re.fullmatch(r'\w+|"[^"]+"', name.text()):
                raise _CannotRun("its column_name is an expression")
            column = self.draft.column(name.text().strip('"'), name)
        levels = _levels(test)
        if test["limit"] and (test["limit"].count() == 0 or any(each != NO_FAILURES for _, each in levels)):
            raise _CannotRun("its limit changes the count")
        keys_for, native = self._meaning(test, column)
        plain = levels == [("block", NO_FAILURES)] and not (test["where"] or test["name"])
        if plain and column and native and column.get(native[0], native[1]) == native[1]:
            column.put(*native, test.node)
            return
        for at, (severity, threshold) in enumerate(levels):
            rule = self.draft.rule(f"{title}_warning" if at else title, test.node, keys_for(threshold), severity)
            rule.copy_text("description", test["description"])

    def _meaning(
        self, test: _Test, column: Block | None
    ) -> tuple[Callable[[Threshold], Keys], tuple[str, object] | None]:
        """The test's rule for a threshold, and the column key that says the same when no failure is allowed."""
        where, kind = test["where"].text() if test["where"] else None, test.kind.removeprefix("dbt_utils.")

        def rows(condition: str) -> Callable[[Threshold], Keys]:
            return lambda threshold: threshold.on_rows(condition, where)

        def counted(strict: Keys, count: str) -> Callable[[Threshold], Keys]:
            return lambda limit: {**strict, "where": where} if limit.tolerance() == "0" else limit.on_count(count)

        if kind == "unique_combination_of_columns":
            names = self._names(test["combination_of_columns"])
            # GROUP BY, which dbt uses here, takes nulls as equal.
            groups = f"SELECT 1 FROM {rows_where(where)} GROUP BY {', '.join(map(quoted, names))} HAVING count(*) > 1"
            count = f"SELECT count(*) FROM ({groups})"
            if all(self.draft.column(name, test.node).get("required") for name in names):
                return counted({"unique": names}, count), None
            return lambda threshold: threshold.on_count(count), None
        if kind == "expression_is_true":
            subject = f"{quoted(column['name'])} " if column else ""
            return rows(_unless_null(subject + test["expression"].text())), None
        if column is None:
            test.node.refuse(f"{test.kind} needs a column. Move it under one, or give 'column_name'.")
        place, name = Place.of(self.draft, column), column["name"]
        value = place.value
        if kind == "not_null":
            return rows(f"{value} IS NOT NULL"), ("required", True)
        if kind == "unique":
            return counted({"unique": [name]}, f"SELECT count(*) FROM {repeats([name], where)}"), ("unique", True)
        if kind == "accepted_range":
            return rows(f"{value} IS NULL OR {_in_range(test, place)}"), None
        if kind == "accepted_values":
            values = _values(test)
            among = place.among(values)
            count = f"SELECT count(DISTINCT {value}) FROM {rows_where(where)} WHERE NOT ({among})"
            return counted({"assert": f"{value} IS NULL OR {among}"}, count), ("enum", [v.text() for v in values])
        parent, field = self._dataset(test["to"].text()), test["field"].text().strip('"')
        found = f"SELECT parent.{quoted(field)} FROM {quoted(dataset_name(parent))} AS parent"
        orphan = f"{value} IS NOT NULL AND ({value} IN ({found})) IS NOT TRUE"
        count = f"SELECT count(*) FROM {rows_where(where)} WHERE {orphan}"
        strict = {"references": {"columns": [name], "dataset": parent, "to": [field]}}
        return counted(strict, count), ("references", f"{parent}.{field}")

    def _dataset(self, text: str) -> str:
        if (table := relation_name(text)) is None:
            raise _CannotRun(f"{text} names no single table")
        return self.datasets.get(table) or slug(table)

    def _names(self, node: Node) -> list[str]:
        if not node.listed():
            node.refuse(f"{node.label} is missing or empty. List the columns.")
        return [self.draft.column(each.text(), each)["name"] for each in node.listed()]

    def _constraint(self, node: Node, column: Block | None) -> None:
        node.only("type expression columns to to_columns", "name warn_unenforced warn_unsupported")
        kind = node["type"].choice({name: name for name in _CONSTRAINTS})
        title = node["name"].text() if node["name"] else f"{kind}_{column['name']}" if column else kind
        try:
            if kind == "custom":
                raise _CannotRun("it is for the warehouse")
            if kind == "check":
                if "{{" in node["expression"].text():
                    raise _CannotRun("it uses Jinja")
                self.draft.rule(title, node, {"assert": _unless_null(node["expression"].text())})
            else:
                self._key(kind, title, node, [column["name"]] if column else self._names(node["columns"]))
        except _CannotRun as why:
            self.draft.rule(title, node, {"unsupported": f"the dbt constraint {node.words()} ({why})"})

    def _key(self, kind: str, title: str, node: Node, names: list[str]) -> None:
        columns = [self.draft.column(name, node) for name in names]
        for column in columns if kind in ("not_null", "primary_key") else ():
            column.put("required", True, node)
        if kind in ("unique", "primary_key"):
            if len(columns) == 1:
                columns[0].put("unique", True, node)
            else:
                self.draft.rule(title, node, {"unique": names})
        elif kind == "foreign_key":
            if node["to"]:
                table, to = node["to"].text(), node["to_columns"].texts()
            elif written := re.fullmatch(r"(.+?)\s*\(([\w\s,]+)\)\s*", node["expression"].text()):
                table, to = written[1], [each.strip() for each in written[2].split(",")]
            else:
                raise _CannotRun("it names no table and columns")
            reference = {"columns": names, "dataset": self._dataset(table), "to": to or names}
            self.draft.rule(title, node, {"references": reference})


def _unless_null(expression: str) -> str:
    """In SQL a check fails only when it is false, but an assert also fails on null."""
    return f"coalesce(({expression.strip()}{chr(10) * ('--' in expression)}), TRUE)"


def _levels(test: _Test) -> list[tuple[str, Threshold]]:
    warning = _threshold(test["warn_if"])
    if test["severity"].choice({"error": "block", "warn": "warn"}, "block") == "warn":
        return [("warn", warning)]
    error = _threshold(test["error_if"])
    # With no failure allowed, there is nothing left to warn of.
    return [("block", error)] if error in (warning, NO_FAILURES) else [("block", error), ("warn", warning)]


def _threshold(node: Node) -> Threshold:
    if not node:
        return NO_FAILURES
    match = re.fullmatch(r"\s*(>=|<=|!=|<>|==?|>|<)\s*(\d{1,18}(?:\.\d+)?)\s*", node.text())
    if not match:
        raise _CannotRun(f"{node.label} is not a comparison with a number, like >10")
    threshold = Threshold(_OPPOSITE[match[1]], (match[2],))
    return NO_FAILURES if threshold.tolerance() == "0" else threshold


def _values(test: _Test) -> list[Node]:
    values = [each for each in test["values"].entries() if each]
    if not values:
        test["values"].refuse("accepted_values needs 'values'. List them.")
    literal = (is_number(each.text()) or each.text().lower() in ("true", "false") for each in values)
    if not test["quote"].flag(True) and not all(literal):
        raise _CannotRun("its unquoted values are SQL")
    return values


def _in_range(test: _Test, place: Place) -> str:
    bounds = [(sign, test[key].text()) for sign, key in ((">", "min_value"), ("<", "max_value")) if test[key]]
    if not bounds:
        test.node.refuse("accepted_range needs 'min_value' or 'max_value'.")
    value, equal = place.value, "=" * test["inclusive"].flag(True)
    if UNTYPED in place.shape.lines:
        if not all(is_number(bound) for _, bound in bounds):
            raise _CannotRun("the column has no data_type to compare by")
        value = f"nullif(TRY_CAST({value} AS DOUBLE), 'nan')"
    return " AND ".join(f"{value} {sign}{equal} ({bound})" for sign, bound in bounds)
