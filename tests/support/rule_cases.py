"""Short ways to state a contract and to read a report."""

import json

HEAD = "name: payments\nowner: {team: payments-eng}"
WHOLE = HEAD + '\nsource: {path: "../incoming/payments/*"}'
DAILY = HEAD + '\nsource: {path: "../incoming/payments/{partition}/*"}\npartition: {grain: daily, start: 2024-01-01}'


def failures(report):
    """The number of failing rows, for each rule that has any."""
    return {rule.id: rule.failed_rows for rule in report.rules if rule.failed_rows}


def statuses(report, *ids):
    return [report.rule(each).status for each in ids]


def lines(report, rule):
    return [sample.line for sample in report.rule(rule).samples]


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)
