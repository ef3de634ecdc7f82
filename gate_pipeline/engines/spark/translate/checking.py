"""That Spark can run a contract's SQL, found out when the contract loads and without Spark."""

from collections.abc import Mapping

from gate_pipeline.engines.spark.translate.queries import Translator


def require_translatable(select: str, relations: Mapping[str, str]) -> None:
    """`relations` are queries with no rows, by the name under which `select` reads them."""
    translator = Translator("UTC")
    translator.tables |= {name: translator.translate(definition) for name, definition in relations.items()}
    translator.translate(select)
