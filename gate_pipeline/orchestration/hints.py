"""The gate's messages for someone in Dagster: each command becomes a job and its config, and each flag a field."""

import json
import re
import shlex
from dataclasses import dataclass
from urllib.parse import quote

from gate_pipeline import settings
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.records.report import Report
from gate_pipeline.reports.text import report_text

#: The tag of a run that names its delivery. Unlike config, it can be given to an asset that calls a function.
DELIVERY_TAG = "gate/delivery"
#: By command, the operator job that does the same.
ACTIONS = {
    "run": "backfill",
    "ack": "acknowledge",
    **{name: name for name in ("waive", "revoke", "approve", "audit", "replay", "rollback", "compact", "gc", "verify")},
}
#: By command, where Dagster shows the same.
_VIEWS = {"status": "the checks of {}", "show": "the check _summary of {}", "history": "the events of {}"}
#: The flags that take no value.
SWITCHES = frozenset(
    {"quarantined", "atomic", "correction", "split", "withdraw", "give-up-notice", "false-rejection", "dry-run"}
)
#: The flags whose value is a field's.
OPTIONS = frozenset(
    {"partition", "delivery", "from", "to", "by", "file", "rule", "owner", "reason", "expires", "where"}
    | {"generation", "attempt"}
)
_FIELDS = {"file": "files", "from": "first"}

# A word as a shell quotes it, or a bare one without the punctuation that ends a clause.
_QUOTED = r"""'[^']*'(?:"'"'[^']*')*"""
_WORD = rf"(?:{_QUOTED}|\S+?)(?=[.,;:)]*(?:\s|$))"
_SWITCH = "|".join(sorted(SWITCHES))
_MENTION = re.compile(
    rf"`?\bgate (?P<command>{'|'.join([*ACTIONS, *_VIEWS])})\b`?(?: (?P<dataset>(?!has\b)[A-Za-z][\w-]*))?"
    rf"(?P<flags>(?: --(?:(?:{_SWITCH})\b|[a-z-]+ {_WORD}|rows\b))*)"
    rf"|(?<![\w'\"-])--(?P<flag>{_SWITCH}|{'|'.join(sorted(OPTIONS))})(?![\w-])"
    rf"(?: (?P<example>(?=['\d]|\w+=){_WORD}))?"
)

Config = dict[str, object]


@dataclass(frozen=True)
class Hints:
    #: What the names of the operator jobs start with.
    prefix: str
    #: The datasets that a function delivers. Their raw assets take no files.
    functions: frozenset[str] = frozenset()

    def text(self, message: str) -> str:
        """One of the gate's own messages. Commands that no job stands for, such as `gate repair`, stay."""
        return _MENTION.sub(self._translate, message)

    def brief(self, message: str) -> str:
        """As `text`, without the jobs' config: for where `links` follow."""

        def translate(mention: re.Match[str]) -> str:
            launch = _launch(mention)
            return f"{_verb(mention)}the job {self.prefix}_{launch[0]}" if launch else self._translate(mention)

        return _MENTION.sub(translate, message)

    def report(self, report: Report) -> Report:
        """The report with its advice translated. Its samples and findings are data, and stay as they are."""
        rules = tuple(rule.model_copy(update={"fix": rule.fix and self.text(rule.fix)}) for rule in report.rules)
        advice = {name: self.text(text) for name in ("reason", "next_step") if (text := getattr(report, name))}
        return report.model_copy(update={"rules": rules, **advice})

    def report_text(self, report: Report) -> str:
        return report_text(self.report(report))

    def links(self, message: str) -> str:
        """Markdown links to the launchpads of the jobs that a message suggests, filled in."""
        launches = filter(None, map(_launch, _MENTION.finditer(message)))
        return " · ".join(self.link(action, config) for action, config in launches)

    def link(self, action: str, config: Config) -> str:
        job = f"{self.prefix}_{action}"
        # A placeholder such as YOU is left out, so that the launchpad asks for it rather than signing with it.
        known = {name: value for name, value in config.items() if value not in ("YOU", "WHY", "DATE", ["FILE"])}
        yaml = "".join(f"{name}: {json.dumps(value)}\n" for name, value in known.items())
        # Only the path: it holds for whatever name the server is reached by.
        base = re.sub(r"^\w+://[^/]*", "", settings.DAGSTER_URL.read().strip()).rstrip("/")
        return f"[Open {job}]({quote(base)}/guess/{job}/playground/setup?config={quote(yaml, safe='')})"

    def _translate(self, mention: re.Match[str]) -> str:
        command, dataset = mention["command"], mention["dataset"]
        if flag := mention["flag"]:
            ends_range = flag == "to" and "--from" in mention.string
            return _flag_text("last" if ends_range else flag, mention["example"])
        if "--rows" in mention["flags"]:
            return f"{mention[0]}  in a terminal"  # It writes a file, which no page can.
        if command in _VIEWS:
            suffix = "_candidate" if command == "show" else ""
            return _VIEWS[command].format(f"{dataset_name(dataset)}{suffix}" if dataset else "the dataset's assets")
        if launch := _launch(mention):
            action, config = launch
            return f"{_verb(mention)}the job {self.prefix}_{action}" + (f" with {_yaml(config)}" if config else "")
        config = _config(mention)
        name = dataset_name(dataset or "")
        partition = f" for {config['partition']}" if "partition" in config else ""
        delivery = _yaml(config["delivery"]) if "delivery" in config else None
        if name in self.functions:
            tag = f" with the tag {DELIVERY_TAG}: {delivery}" if delivery else ""
            return f"{_verb(mention)}the job {name}_gate{partition}{tag}, which calls its function again"
        named = f", delivery: {delivery}" if delivery else ""
        correction = ", correction: true" if "correction" in config else ""
        fields = f"{{files: {_yaml(config['files'])}{named}{correction}}}"
        return f"{_verb(mention)}the job {name}_gate{partition}, with {fields} in the config of its raw asset"


def _verb(mention: re.Match[str]) -> str:
    """A command is its own verb. A job needs one, unless the sentence has it."""
    return (
        "launch "
        if re.search(r"(^|then|Next:|, or|nothing:|all:|right:) *$", mention.string[: mention.start()])
        else ""
    )


def _flag_text(flag: str, example: str | None) -> str:
    if flag in SWITCHES:
        return f"{_field(flag)}: true" + (f" {example}" if example else "")
    return (
        f"{_field(flag)}: {_yaml(_field_value(flag, _unquote(example)))}" if example else f"the field '{_field(flag)}'"
    )


def _launch(mention: re.Match[str]) -> tuple[str, Config] | None:
    """The operator job and the config that do what a command does. Only a raw asset takes a partition's files."""
    action = ACTIONS.get(mention["command"])
    if action is None:
        return None
    config = _config(mention)
    if action == "backfill":
        if "split" in config:
            config["split"] = config.pop("files", ["FILE"])
        if "files" in config:
            return None
        if "partition" in config:
            config["partitions"] = [config.pop("partition")]
        if "delivery" in config:
            config["deliveries"] = [config.pop("delivery")]
    if action != "rollback" and "to" in config:
        config["last"] = config.pop("to")
    return action, config


def _config(mention: re.Match[str]) -> Config:
    config: Config = {}
    if mention["dataset"]:
        config["id" if mention["command"] == "revoke" else "dataset"] = mention["dataset"]
    for flag, word in re.findall(rf" --([a-z-]+)(?: (?!--)({_WORD}))?", mention["flags"]):
        value = _unquote(word) if word else True
        config[_field(flag)] = _field_value(flag, value)
    return config


def _field_value(flag: str, value: str | bool) -> object:
    if flag == "by":
        column, _, chosen = str(value).partition("=")
        return {column: chosen.split(",")}
    return [value] if flag == "file" else value


def _unquote(word: str) -> str:
    return shlex.split(word)[0] if re.fullmatch(_QUOTED, word) else word


def _field(flag: str) -> str:
    return _FIELDS.get(flag, flag.replace("-", "_"))


def _yaml(value: object) -> str:
    """A value as the launchpad takes it. A date needs its quotes, or YAML would not read it as text."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(name)}: {_yaml(each)}" for name, each in value.items()) + "}"
    plain = isinstance(value, str) and re.fullmatch(r"(?!(?i:yes|no|on|off|true|false|null)$)[A-Za-z][\w.-]*", value)
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
