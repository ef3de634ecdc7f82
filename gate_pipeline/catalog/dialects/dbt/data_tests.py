"""dbt's tests and constraints as rules, counting failures as dbt does."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from gate_pipeline.catalog.dialects.dbt.untyped import ADVICE, NeedsType, type_by_values
from gate_pipeline.catalog.dialects.draft import Draft, slug
from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.catalog.dialects.thresholds import NO_FAILURES, RuleKeys, Threshold, duplicate_keys, rows_where
from gate_pipeline.catalog.dialects.value_ref import ValueRef
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.yaml_document import UNTYPED

_RuleFor = Callable[[Threshold], RuleKeys]
_CONFIG = "severity where error_if warn_if enabled limit fail_calc"
_IGNORED = "tags meta store_failures store_failures_as alias schema database group description"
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
    match = called or plain
    return match[1] if match else None


class _CannotRun(Exception):
    """A dbt test cannot be run here. The message says why."""


@dataclass(frozen=True)
class _Test:
    kind: str
    node: Node
    #: The test's arguments and its configuration, wherever the syntax put them.
    given: Mapping[str, Node]

    def __getitem__(self, key: str) -> Node:
        return self.given.get(key, Node(self.node.document, (*self.node.where, key), None))


def _parse_test(node: Node) -> _Test:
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
        body.check_keys(_CONFIG, f"test_name name arguments config {arguments} {_IGNORED}")
        body["arguments"].check_keys(_CONFIG, arguments)
        body["config"].check_keys(_CONFIG, _IGNORED)
    given: dict[str, Node] = {}
    for key, entry in (*body.items(), *body["arguments"].items(), *body["config"].items()):
        if given.setdefault(key, entry).value != entry.value:
            entry.refuse(f"'{key}' is also given on line {given[key].line}. Keep one.")
    return _Test(kind, node, given)


class DataTestReader:
    """Adds the tests and constraints of dbt tables and columns to a draft."""

    def __init__(self, draft: Draft, datasets: Mapping[str, str]) -> None:
        self.draft = draft
        #: The dataset of each table in the file.
        self.datasets = datasets

    def read(self, element: Node, column: Block | None) -> None:
        for node in element["constraints"].entries():
            self._add_constraint(node, column)
        for node in (*element["tests"].entries(), *element["data_tests"].entries()):
            test = _parse_test(node)
            title = _title(test["name"], test.kind, column)
            if str(test["enabled"].value).lower() == "false":
                self.draft.add_rule(title, node, {"prose": f"the dbt test {test.kind}, which is disabled"})
                continue
            try:
                self._add_test(test, title, column)
            except (_CannotRun, NeedsType) as why:
                about = f" on {column['name']}" if column else ""
                self.draft.add_rule(title, node, {"unsupported": f"the dbt test {node.one_line()}{about} ({why})"})

    def _add_test(self, test: _Test, title: str, column: Block | None) -> None:
        if test.kind not in _ARGUMENTS:
            raise _CannotRun("it is a macro, which only dbt can run")
        arguments = [test[key] for key in f"{_CONFIG} column_name {_ARGUMENTS[test.kind]}".split() if key != "to"]
        if any(re.search(r"\{[{%]", argument.one_line()) for argument in arguments):
            raise _CannotRun("it uses Jinja")
        if test["fail_calc"] and test["fail_calc"].text().lower().replace(" ", "") != "count(*)":
            raise _CannotRun("it has its own fail_calc")
        if name := test["column_name"]:
            if not re.fullmatch(r'\w+|"[^"]+"', name.text()):
                raise _CannotRun("its column_name is an expression")
            column = self.draft.column(name.text().strip('"'), name)
        levels = _levels(test)
        if test["limit"] and (test["limit"].count() == 0 or any(limit != NO_FAILURES for _, limit in levels)):
            raise _CannotRun("its limit changes the count")
        keys_for, native = self._translate(test, title, column, levels[0][0])
        plain = levels == [("block", NO_FAILURES)] and not (test["where"] or test["name"])
        if plain and column and native and column.get(native[0], native[1]) == native[1]:
            column.put(*native, test.node)
            return
        for index, (severity, threshold) in enumerate(levels):
            rule = self.draft.add_rule(f"{title}_warning" if index else title, test.node, keys_for(threshold), severity)
            rule.copy_text("description", test["description"])

    def _translate(
        self, test: _Test, title: str, column: Block | None, severity: str
    ) -> tuple[_RuleFor, tuple[str, object] | None]:
        """The test's rule for a threshold, and the column key that says the same when no failure is allowed."""
        where = self.typed(test["where"].text(), title, test.node, severity) if test["where"] else None
        kind = test.kind.removeprefix("dbt_utils.")

        def by_rows(condition: str) -> _RuleFor:
            return lambda threshold: threshold.on_rows(condition, where)

        def by_count(strict: RuleKeys, count: str) -> _RuleFor:
            return lambda limit: {**strict, "where": where} if limit.tolerance() == "0" else limit.on_count(count)

        if kind == "unique_combination_of_columns":
            names = self._column_names(test["combination_of_columns"])
            # GROUP BY, which dbt uses here, takes nulls as equal.
            groups = f"SELECT 1 FROM {rows_where(where)} GROUP BY {', '.join(map(quoted, names))} HAVING count(*) > 1"
            count = f"SELECT count(*) FROM ({groups})"
            if all(self.draft.column(name, test.node).get("required") for name in names):
                return by_count({"unique": names}, count), None
            return lambda threshold: threshold.on_count(count), None
        if kind == "expression_is_true":
            subject = f"{quoted(column['name'])} " if column else ""
            condition = self.typed(subject + test["expression"].text(), title, test.node, severity, where)
            return by_rows(_unless_null(condition)), None
        if column is None:
            test.node.refuse(f"{test.kind} needs a column. Move it under one, or give 'column_name'.")
        ref = ValueRef.of(self.draft, column)
        name, value = ref.title, ref.sql
        if kind == "not_null":
            return by_rows(f"{value} IS NOT NULL"), ("required", True)
        if kind == "unique":
            count = f"SELECT count(*) FROM {duplicate_keys([name], where)}"
            return by_count({"unique": [name]}, count), ("unique", True)
        if kind == "accepted_range":
            return by_rows(f"{value} IS NULL OR {_in_range(test, ref)}"), None
        if kind == "accepted_values":
            values = _accepted_values(test)
            among = ref.is_in(values)
            count = f"SELECT count(DISTINCT {value}) FROM {rows_where(where)} WHERE NOT ({among})"
            enum = [entry.text() for entry in values]
            return by_count({"assert": f"{value} IS NULL OR {among}"}, count), ("enum", enum)
        parent, field = self._dataset(test["to"].text()), test["field"].text().strip('"')
        parent_keys = f"SELECT parent.{quoted(field)} FROM {quoted(dataset_name(parent))} AS parent"
        orphan = f"{value} IS NOT NULL AND ({value} IN ({parent_keys})) IS NOT TRUE"
        count = f"SELECT count(*) FROM {rows_where(where)} WHERE {orphan}"
        strict = {"references": {"columns": [name], "dataset": parent, "to": [field]}}
        return by_count(strict, count), ("references", f"{parent}.{field}")

    def typed(self, condition: str, title: str, node: Node, severity: str = "block", where: str | None = None) -> str:
        """The condition with its untyped columns compared by value. Adds a rule for rows that cannot be so compared."""
        untyped = {column["name"].lower() for column in self.draft.columns if UNTYPED in column.lines}
        strings = {column["name"].lower() for column in self.draft.columns if column["type"] == "string"}
        typed = type_by_values(condition, untyped, strings - untyped)
        if typed.guards:
            keys = {
                "assert": " AND ".join(f"({guard})" for guard in dict.fromkeys(typed.guards)),
                "where": where,
                "description": f"{title} cannot run on values that are neither numbers nor ISO times. {ADVICE}.",
            }
            self.draft.add_rule(f"{title}_comparable", node, keys, severity)
        return typed.text

    def _dataset(self, text: str) -> str:
        if (table := relation_name(text)) is None:
            raise _CannotRun(f"{text} names no single table")
        return self.datasets.get(table) or slug(table)

    def _column_names(self, node: Node) -> list[str]:
        if not node.as_list():
            node.refuse(f"{node.label} is missing or empty. List the columns.")
        return [self.draft.column(entry.text().strip('"'), entry)["name"] for entry in node.as_list()]

    def _add_constraint(self, node: Node, column: Block | None) -> None:
        node.check_keys("type expression columns to to_columns", "name warn_unenforced warn_unsupported")
        kind = node["type"].one_of(_CONSTRAINTS)
        title = _title(node["name"], kind, column)
        try:
            if kind == "custom":
                raise _CannotRun("it is for the warehouse")
            if kind == "check":
                if "{{" in node["expression"].text():
                    raise _CannotRun("it uses Jinja")
                condition = self.typed(node["expression"].text(), title, node)
                self.draft.add_rule(title, node, {"assert": _unless_null(condition)})
            else:
                self._add_key(kind, title, node, [column["name"]] if column else self._column_names(node["columns"]))
        except (_CannotRun, NeedsType) as why:
            self.draft.add_rule(title, node, {"unsupported": f"the dbt constraint {node.one_line()} ({why})"})

    def _add_key(self, kind: str, title: str, node: Node, names: list[str]) -> None:
        columns = [self.draft.column(name, node) for name in names]
        if kind in ("not_null", "primary_key"):
            for column in columns:
                column.put("required", True, node)
        if kind in ("unique", "primary_key"):
            if len(columns) == 1:
                columns[0].put("unique", True, node)
            else:
                self.draft.add_rule(title, node, {"unique": names})
        elif kind == "foreign_key":
            if node["to"]:
                table, to = node["to"].text(), node["to_columns"].texts()
            elif match := re.fullmatch(r"(.+?)\s*\(([\w\s,]+)\)\s*", node["expression"].text()):
                table, to = match[1], [name.strip() for name in match[2].split(",")]
            else:
                raise _CannotRun("it names no table and columns")
            reference = {"columns": names, "dataset": self._dataset(table), "to": to or names}
            self.draft.add_rule(title, node, {"references": reference})


def _title(name: Node, kind: str, column: Block | None) -> str:
    default = f"{kind}_{column['name']}" if column else kind
    return name.text() if name else default


def _unless_null(expression: str) -> str:
    """The expression with null as a pass: an SQL check fails only when false, but an assert also fails on null."""
    end_of_comment = "\n" if "--" in expression else ""
    return f"coalesce(({expression.strip()}{end_of_comment}), TRUE)"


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


def _accepted_values(test: _Test) -> list[Node]:
    values = [entry for entry in test["values"].entries() if entry]
    if not values:
        test["values"].refuse("accepted_values needs 'values'. List them.")
    is_literal = (is_number(entry.text()) or entry.text().lower() in ("true", "false") for entry in values)
    if not test["quote"].flag(True) and not all(is_literal):
        raise _CannotRun("its unquoted values are SQL")
    # dbt puts each value between quotes as it is, so a quote inside one is written twice.
    return [replace(entry, value=entry.text().replace("''", "'")) for entry in values]


def _in_range(test: _Test, ref: ValueRef) -> str:
    bounds = [(sign, test[key].text()) for sign, key in ((">", "min_value"), ("<", "max_value")) if test[key]]
    if not bounds:
        test.node.refuse("accepted_range needs 'min_value' or 'max_value'.")
    value = ref.sql
    equal = "=" if test["inclusive"].flag(True) else ""
    if UNTYPED in ref.shape.lines:
        if not all(is_number(bound) for _, bound in bounds):
            raise _CannotRun(f"the column has no type to compare by. {ADVICE}")
        value = f"nullif(TRY_CAST({value} AS DOUBLE), 'nan')"
    return " AND ".join(f"{value} {sign}{equal} ({bound})" for sign, bound in bounds)
