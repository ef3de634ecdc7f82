"""Each file in cases/ is read under the YAML file of the same name, which also says what must come out.

`rows` are values as text. `mistyped`, `broken` and `suspicious` map a line to words of the message.
Whatever a case does not mention must be empty.
"""

from pathlib import Path

import pytest
import yaml

from tests.support.intake import read

CASES = sorted(path for path in (Path(__file__).parent / "cases").glob("[!.]*") if path.suffix != ".yaml")


def assert_messages(found, expected):
    assert [line for line, _ in found] == list(expected)
    for line, message in found:
        assert expected[line] in message


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name)
def test_case(path):
    case = yaml.safe_load(path.with_name(f"{path.name.partition('.')[0]}.yaml").read_text("utf-8"))
    result = read(path.read_bytes(), case["columns"], path.name, **case.get("settings", {}))
    findings = result.findings

    assert_messages([(flaw.line, flaw.message) for flaw in findings.broken], case.get("broken", {}))
    assert_messages([(flaw.line, flaw.message) for flaw in findings.suspicious], case.get("suspicious", {}))
    assert_messages([(line, reason) for line, _, _, reason in result.mistyped], case.get("mistyped", {}))
    assert [[value if value is None else str(value) for value in row] for row in result.rows] == case.get("rows", [])
    assert result.lines == case.get("lines", result.lines)
    assert (findings.absent, findings.extra) == (case.get("absent", []), case.get("extra", []))
    assert case.get("detected", {}).items() <= findings.detected.items()
