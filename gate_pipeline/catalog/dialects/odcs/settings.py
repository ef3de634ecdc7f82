"""Native keys that travel in `customProperties`, as `gate` with a map or as `gate.<key>`."""

from collections.abc import Iterable
from typing import Any

from gate_pipeline.catalog.dialects.nodes import Block, Node
from gate_pipeline.contract.yaml_document import Document

PROPERTY = "gate"
#: The `engine` of a custom quality rule whose `implementation` is a native rule.
ENGINE = "gate-pipeline"
#: Keys of any element that describe it and constrain nothing.
DESCRIPTIVE = "id description businessName synonyms authoritativeDefinitions tags customProperties"


def _settings(element: Node) -> list[Node]:
    maps = []
    for name, value in custom_properties(element):
        if name.lower() == PROPERTY:
            if not value:
                value.refuse("The custom property 'gate' has no value. Give a map of native keys, or remove it.")
            maps.append(value)
        elif name.lower().startswith(f"{PROPERTY}."):
            steps = tuple(name.split(".")[1:])
            data: Any = value.value
            for step in reversed(steps):
                data = {step: data}
            maps.append(Node(Document(value.document.file, data, {(): value.line}), (), data))
    return maps


def custom_properties(element: Node) -> list[tuple[str, Node]]:
    return [(str(entry["property"].value), entry["value"]) for entry in element["customProperties"].entries()]


def setting(element: Node, key: str) -> Node | None:
    return next((settings[key] for settings in _settings(element) if settings[key]), None)


def apply_settings(block: Block, element: Node, replacing: Iterable[str] = ()) -> None:
    for settings in _settings(element):
        block.overlay(settings, replacing)
