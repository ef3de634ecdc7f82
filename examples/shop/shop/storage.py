"""The project's own IO manager. It stores the project's reports, and never sees a gated table."""

import json
from pathlib import Path
from typing import Any

import dagster as dg


class JsonIOManager(dg.ConfigurableIOManager):
    folder: str

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        path = self._path(context)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(obj, default=str) + "\n")

    def load_input(self, context: dg.InputContext) -> Any:
        return json.loads(self._path(context).read_text())

    def _path(self, context: dg.InputContext | dg.OutputContext) -> Path:
        return Path(self.folder, "/".join(context.get_asset_identifier()) + ".json")
