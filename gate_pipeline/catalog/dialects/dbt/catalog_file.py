"""Column types from the catalog.json that `dbt docs generate` writes."""

import json
from pathlib import Path

from gate_pipeline.catalog.dialects.nodes import Node


def catalog_types(setting: Node, scopes: list[Node]) -> dict[str, Node]:
    """A table's types by lower-case column name, each placed at the setting that names the catalog."""
    path = Path(setting.document.file).parent / setting.text()
    # An id is model.PROJECT.TABLE, or source.PROJECT.SOURCE.TABLE.
    wanted = [scope["name"].text() for scope in reversed(scopes)]
    try:
        catalog = json.loads(path.read_bytes())
        tables = catalog["sources" if len(scopes) > 1 else "nodes"]
        found = [
            {
                name.lower(): Node(setting.document, setting.where, column["type"])
                for name, column in table["columns"].items()
            }
            for key, table in tables.items()
            if key.split(".")[2:] == wanted
        ]
    except OSError as error:
        setting.refuse(f"{setting.value} cannot be read: {error.strerror}. Write it with dbt docs generate.")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        setting.refuse(f"{setting.value} is not a dbt catalog. Name the catalog.json that dbt docs generate writes.")
    if len(found) != 1:
        setting.refuse(
            f"{setting.value} has {len(found)} tables named {'.'.join(wanted)}, and must have one. "
            "Build the table and run dbt docs generate, or give each column a data_type."
        )
    return found[0]
