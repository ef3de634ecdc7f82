"""The check that Spark can run a contract's SQL. It is made when the contract loads, and needs no Spark."""

from collections.abc import Mapping

from gate_pipeline.engines.spark.translate.queries import Translator


def require_translatable(select: str, relations: Mapping[str, str]) -> None:
    """Raise unless `select` translates. `relations` gives a query with no rows for each table that it reads."""
    translator = Translator("UTC")
    translator.tables |= {name: translator.translate(definition) for name, definition in relations.items()}
    translator.translate(select)
