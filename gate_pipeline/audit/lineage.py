"""Which sources each column of a query's result may be made from.

The answer may name too many sources, but never too few. A name gets the sources of everything that it could
mean, and a form of SQL that is not handled here gets those of every table that the query reads.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gate_pipeline.contract.sql import Node, Sql, walk

#: Labels that the caller gives to the columns of tables, and that follow their values.
Sources = frozenset[str]
NO_SOURCES: Sources = frozenset()

# A count says how many values there are, and holds none of them.
_COUNTS = frozenset({"count", "count_star", "count_if", "countif", "approx_count_distinct"})
# Expressions whose value is made of their operands alone.
_OPERATIONS = frozenset(
    {"BETWEEN", "CASE", "CAST", "COLLATE", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR", "PARAMETER", "TYPE"}
)
# DuckDB renames a repeated column by adding a number.
_NUMBERED = re.compile(r".*[_:]\d+", re.DOTALL)


def identifier(name: str) -> str:
    """A name as DuckDB compares it, which ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def union(sources: Iterable[Sources]) -> Sources:
    return NO_SOURCES.union(*sources)


@dataclass(frozen=True)
class Output:
    #: As `identifier` gives it. None if the engine chooses it, so that it could be any name.
    name: str | None
    sources: Sources


@dataclass(frozen=True)
class Relation:
    """The columns of a table or of a query's result."""

    outputs: tuple[Output, ...]
    #: Whether each output is exactly one column, in this order.
    positional: bool = True

    @classmethod
    def opaque(cls, sources: Sources) -> "Relation":
        """A relation with unknown columns, each of which may be made from any of the sources."""
        return cls((Output(None, sources),), positional=False)

    @property
    def sources(self) -> Sources:
        return union(output.sources for output in self.outputs)

    @property
    def names_known(self) -> bool:
        names = {output.name for output in self.outputs}
        return None not in names and len(names) == len(self.outputs)

    def has(self, name: str) -> bool:
        return any(output.name == name for output in self.outputs)

    def candidates(self, name: str) -> list[Sources]:
        """The sources of each output that could go by this name."""
        if _NUMBERED.fullmatch(name) and not self.names_known:
            return [self.sources]
        return [output.sources for output in self.outputs if output.name in (name, None)]

    def sources_of(self, columns: Sequence[str]) -> list[Sources]:
        """The sources of each column of the result, given the names that the engine gave them."""
        if self.positional and len(self.outputs) == len(columns):
            return [output.sources for output in self.outputs]
        return [union(self.candidates(identifier(name)) or [self.sources]) for name in columns]

    def renamed(self, names: Sequence[str]) -> "Relation":
        """The relation with its first columns renamed, as by `AS t(a, b)`."""
        if not names:
            return self
        if not self.positional:
            return Relation.opaque(self.sources)
        first = (Output(identifier(name), output.sources) for name, output in zip(names, self.outputs, strict=False))
        return Relation((*first, *self.outputs[len(names) :]))


@dataclass(frozen=True)
class _From:
    """A FROM clause: its tables by alias, and what `*` gives."""

    tables: tuple[tuple[str | None, Relation], ...] = ()
    star: Relation = Relation(())
    #: Whether USING or NATURAL lets a bare name stand for columns of several tables, which is otherwise an error.
    merges: bool = False

    @classmethod
    def of(cls, relation: Relation, alias: str | None = None) -> "_From":
        return cls(((alias, relation),), relation)

    def candidates(self, parts: Sequence[str]) -> list[Sources]:
        """The sources of all that a dotted name could mean: a column, a field of one, or a whole row."""
        owners = [table for _, table in self.tables if table.has(parts[0])]
        qualified = len(parts) > 1 and any(alias == parts[0] and table.has(parts[1]) for alias, table in self.tables)
        if not qualified and (self.merges or not owners):
            owners = [table for _, table in self.tables]
        found = [sources for table in owners for sources in table.candidates(parts[0])]
        for alias, table in self.tables:
            for index, part in enumerate(parts):
                if part == alias:
                    columns = table.candidates(parts[index + 1]) if parts[index + 1 :] else []
                    found += columns or [table.sources]
        return found


@dataclass(frozen=True)
class _Scope:
    #: The relations that FROM can name: the caller's, and those of WITH.
    relations: Mapping[str, Relation]
    #: What an expression can name, in this query and in those that enclose it.
    visible: tuple[_From, ...] = ()

    def seeing(self, clause: _From) -> "_Scope":
        return replace(self, visible=(*self.visible, clause))

    def defining(self, relations: Mapping[str, Relation]) -> "_Scope":
        return replace(self, relations={**self.relations, **relations})

    def candidates(self, path: Sequence[str]) -> list[Sources]:
        # An inner name does not hide an outer one: DuckDB tries the outer when the inner fails to bind.
        parts = [identifier(part) for part in path]
        return [sources for clause in self.visible for sources in clause.candidates(parts)]


def trace(statement: Sql, tables: Mapping[str, Relation], row: str | None = None) -> Relation:
    """The result of a query over `tables`. A bare expression is taken to be over the table named `row`."""
    scope = _Scope(tables, (_From.of(tables[row], row),) if row else ())
    tracer = _Tracer(union(table.sources for table in tables.values()))
    try:
        return tracer.query(statement.node, scope)
    except RecursionError:
        return tracer.unknown


class _Tracer:
    def __init__(self, everything: Sources) -> None:
        self.everything = everything
        self.unknown = Relation.opaque(everything)

    def query(self, node: Node, scope: _Scope) -> Relation:
        entries = (node.get("cte_map") or {}).get("map", ())
        for index, entry in enumerate(entries):
            later = {identifier(other["key"]): self.unknown for other in entries[index + 1 :]}
            relation = self.query(entry["value"]["query_node"], scope.defining(later))
            scope = scope.defining({identifier(entry["key"]): relation.renamed(entry["value"]["aliases"])})
        if node["type"] == "SELECT_NODE":
            return self._select(node, scope)
        if node["type"] == "SET_OPERATION_NODE" and node["setop_type"] in ("UNION", "EXCEPT", "INTERSECT"):
            return _stack([self.query(child, scope) for child in node["children"]])
        return self.unknown

    def _select(self, node: Node, scope: _Scope) -> Relation:
        clause = self._from(node["from_table"], scope)
        scope = scope.seeing(clause)
        parts: list[Relation] = []
        aliased: list[Output] = []
        for item in node["select_list"]:
            inner = scope.seeing(_From.of(Relation(tuple(aliased))))
            part = self._star(item, clause, inner) if item["class"] == "STAR" else self._item(item, inner)
            parts.append(part)
            # Later items can use this alias, unless a column has the same name.
            alias = identifier(item["alias"])
            if alias and not clause.star.has(alias):
                aliased.append(Output(alias, part.sources))
        return _side_by_side(parts)

    def _item(self, item: Node, scope: _Scope) -> Relation:
        sources = self._value(item, scope)
        for node in walk(item, skip="subquery"):
            # COLUMNS(), and unnest() of a struct, make several columns of one item.
            if node.get("class") == "STAR" or node.get("function_name", "").lower() in ("unnest", "unlist"):
                return Relation.opaque(sources)
        name = item["alias"] or (item["column_names"][-1] if item["class"] == "COLUMN_REF" else "")
        return Relation((Output(identifier(name) or None, sources),))

    def _star(self, star: Node, clause: _From, scope: _Scope) -> Relation:
        if any(star.get(key) for key in ("columns", "expr", "alias", "rename_list", "qualified_exclude_list")):
            return self.unknown
        relation = clause.star
        if name := identifier(star["relation_name"]):
            named = [table for alias, table in clause.tables if alias == name]
            if len(named) != 1:
                return self.unknown
            [relation] = named
        excluded = {identifier(name) for name in star["exclude_list"]}
        replaced = {identifier(entry["key"]): self._item(entry["value"], scope) for entry in star["replace_list"]}
        if not (excluded or replaced):
            return relation
        if not (relation.names_known and all(item.positional for item in replaced.values())):
            return self.unknown
        outputs = (
            Output(output.name, replaced[output.name].sources) if output.name in replaced else output
            for output in relation.outputs
            if output.name not in excluded
        )
        return Relation(tuple(outputs), relation.positional)

    def _from(self, node: Node, scope: _Scope) -> _From:
        alias = identifier(node["alias"]) or None
        match node["type"]:
            case "EMPTY":
                return _From()
            case "JOIN" if not alias:
                return self._join(node, scope)
            case "BASE_TABLE":
                alias = alias or identifier(node["table_name"])
                relation = scope.relations.get(identifier(node["table_name"]), self.unknown)
            case "SUBQUERY":
                relation = self.query(node["subquery"]["node"], scope)
            case "TABLE_FUNCTION":
                alias = alias or identifier(node["function"]["function_name"])
                relation = Relation.opaque(self._value(node["function"], scope))
            case "EXPRESSION_LIST":
                relation = Relation.opaque(self._value(node["values"], scope))
            case _:
                relation = self.unknown
        relation = relation.renamed(node.get("column_name_alias", ()))
        return _From.of(relation, alias)

    def _join(self, node: Node, scope: _Scope) -> _From:
        left = self._from(node["left"], scope)
        if node["join_type"] in ("SEMI", "ANTI"):
            return left
        right = self._from(node["right"], scope.seeing(left))
        tables = (*left.tables, *right.tables)
        both = _side_by_side([left.star, right.star])
        if node["join_type"] not in ("INNER", "LEFT", "RIGHT", "FULL", "OUTER"):
            return _From(tables, Relation.opaque(both.sources), merges=True)
        if node["ref_type"] == "NATURAL":
            shared = {output.name for output in left.star.outputs if output.name and right.star.has(output.name)}
        elif not (shared := {identifier(name) for name in node["using_columns"]}):
            return _From(tables, both, left.merges or right.merges)
        if not (left.star.names_known and right.star.names_known):
            return _From(tables, Relation.opaque(both.sources), merges=True)
        # A shared column stands once, on the left, and may hold the value of either side.
        merged = (
            Output(output.name, union(both.candidates(output.name))) if output.name in shared else output
            for output in left.star.outputs
        )
        rest = (output for output in right.star.outputs if output.name not in shared)
        return _From(tables, Relation((*merged, *rest), both.positional), merges=True)

    def _value(self, node: Any, scope: _Scope) -> Sources:
        """The sources of an expression, or of every expression in a part of one."""
        if isinstance(node, list):
            return union(self._value(item, scope) for item in node)
        if not isinstance(node, dict):
            return NO_SOURCES
        match node.get("class"):
            case "COLUMN_REF":
                return union(scope.candidates(node["column_names"]) or [self.everything])
            case "FUNCTION" | "WINDOW":
                return self._call(node, scope)
            case "SUBQUERY":
                return self.query(node["subquery"]["node"], scope).sources | self._value(node.get("child"), scope)
            # The other syntax, `a -> b`, is also the operator that reads JSON.
            case "LAMBDA" if node["syntax_type"] == "LAMBDA_KEYWORD":
                names = [identifier(part["column_names"][-1]) for part in walk(node["lhs"]) if "column_names" in part]
                # Its parameters come from the call's other arguments, which the call counts.
                parameters = Relation(tuple(Output(name, NO_SOURCES) for name in names))
                return self._value(node["expr"], scope.seeing(_From.of(parameters)))
            case kind if kind in (None, "LAMBDA") or kind in _OPERATIONS:
                return self._value(list(node.values()), scope)
        return self.everything

    def _call(self, node: Node, scope: _Scope) -> Sources:
        if node["function_name"].lower() in _COUNTS:
            return NO_SOURCES
        sources = self._value(list(node.values()), scope)
        # In `note.lower()` the first argument is part of the function's name. The parser itself writes `main.`.
        if receiver := node["qualified_name"]["path"][:-1]:
            sources |= union(scope.candidates(receiver) or ([] if receiver == ["main"] else [self.everything]))
        return sources


def _side_by_side(relations: Sequence[Relation]) -> Relation:
    outputs = tuple(output for relation in relations for output in relation.outputs)
    return Relation(outputs, all(relation.positional for relation in relations))


def _stack(relations: Sequence[Relation]) -> Relation:
    """The result of a set operation, which pairs columns by position and takes the first query's names."""
    if len({len(relation.outputs) for relation in relations}) > 1 or not all(each.positional for each in relations):
        return Relation.opaque(union(relation.sources for relation in relations))
    columns = zip(*(relation.outputs for relation in relations), strict=True)
    return Relation(tuple(Output(column[0].name, union(output.sources for output in column)) for column in columns))
