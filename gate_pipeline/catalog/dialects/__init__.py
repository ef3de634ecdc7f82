"""Contracts in other tools' forms. Each dialect becomes native plain data, so there is one model and one validation."""

import re
from collections.abc import Callable
from importlib import import_module

from gate_pipeline.contract.yaml_document import Document

#: The function that translates each dataset. One that cannot be translated does not stop the others in its file.
Translations = dict[str, Callable[[], Document]]


def translations(document: Document) -> Translations | None:
    """The datasets of a foreign contract, or None for a native one, which imports no dialect."""
    module = _dialect_module(document)
    if module is None:
        return None
    from gate_pipeline.catalog.dialects.nodes import Node

    datasets: Translations = import_module(f"{__name__}.{module}").datasets(Node(document, (), document.data))
    return datasets


def _dialect_module(document: Document) -> str | None:
    """The module whose `datasets` reads this document, or None for a native contract."""
    data = document.data
    if "dataContractSpecification" in data:
        message = "This is the Data Contract Specification, which ODCS replaced. Export it as ODCS with its own tool."
        document.refuse(("dataContractSpecification",), message)
    if "table_uri" in data:
        return "quality_block"
    if data.get("kind") == "DataContract" or re.match(r"v\d", str(data.get("apiVersion"))):
        return "odcs.objects"
    if "schema" in data:
        return None
    if isinstance(data.get("contract"), dict):
        return "field_map"
    return "dbt.models" if data.keys() & {"models", "sources", "seeds", "snapshots"} else None
