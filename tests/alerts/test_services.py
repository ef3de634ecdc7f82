"""What Apprise's own plugins post for each service, caught by a webhook on 127.0.0.1."""

import json

import pytest
import requests

from gate_pipeline.alerts.apprise_client import Message, Traits, deliver, traits_of
from gate_pipeline.alerts.send import send_alerts
from gate_pipeline.operations.monitoring.alert_routes import Route
from tests.support.project import DAY, PAYMENTS, payments

TITLE = "payments: 20 partitions BLOCKED"
DETAILS = [f"  2024-03-{day:02}  {'amount_eur.minimum (3 rows), ' * 5}" for day in range(1, 21)]
ENDING = "Next: deliver it again"
DIGEST = Message(
    TITLE, "\n".join([TITLE, "For payments", "Rules: one", *DETAILS, "Readers see none", ENDING]), "failure"
)
KEY = "a" * 32
DISCORD = f"discord://{'1' * 18}/{KEY}"
TEAMS = f"workflows://127.0.0.1/{KEY}/{KEY}"


@pytest.fixture(autouse=True)
def _every_service_is_the_hook(hook, monkeypatch):
    send = requests.Session.request

    def to_hook(session, method, url, **options):
        fields = options.get("data")
        if isinstance(fields, dict):
            options["data"] = json.dumps(fields)
        return send(session, method, f"http://127.0.0.1:{hook.port}/", **options)

    monkeypatch.setattr(requests.Session, "request", to_hook)


def teams_text(posted):
    return posted["attachments"][0]["content"]["body"][-1]["text"]


@pytest.mark.parametrize(
    ("url", "limit", "text_of"),
    [
        (DISCORD, 2000, lambda posted: posted["content"]),
        (f"pover://{KEY[:30]}@{KEY[:30]}", 1024, lambda posted: posted["message"]),
        ("pagerduty://integration@key", 1024, lambda posted: posted["payload"]["summary"]),
        (TEAMS, 1000, teams_text),
    ],
)
def test_a_long_message_loses_details_and_keeps_its_next_step(hook, url, limit, text_of):
    assert deliver(Route(url), DIGEST, "thread") is None
    (text,) = map(text_of, hook.received)
    assert limit / 2 < len(text) <= limit
    assert TITLE in text and ENDING in text and text.endswith("lines left out to fit")


def test_a_route_may_ask_for_the_whole_message(hook):
    assert deliver(Route(f"{DISCORD}?overflow=split"), DIGEST, "") is None
    assert len(hook.received) > 1 and sum(each["content"].count("2024-03-") for each in hook.received) == 20
    assert deliver(Route(f"{TEAMS}?overflow=upstream"), DIGEST, "") is None
    text = teams_text(hook.received[-1])
    assert len(text.split("\n\n")) == len(DIGEST.body.split("\n")) and "\n " not in text


@pytest.mark.parametrize(
    ("url", "key", "action", "ended"),
    [
        ("pagerduty://integration@key", "dedup_key", "event_action", "resolve"),
        (f"ilert://{KEY}?pages=yes", "alertKey", "eventType", "RESOLVE"),
        (f"squadcast://{KEY}", "event_id", "status", "resolve"),
        (f"splunk://route@{KEY}", "entity_id", "message_type", "RECOVERY"),
        (f"signl4://{KEY}", "X-S4-ExternalID", "X-S4-Status", "resolved"),
        (f"pagertree://int_{KEY[:11]}", "id", "event_type", "resolve"),
    ],
)
def test_an_incident_and_its_recovery_share_a_key(hook, url, key, action, ended):
    assert traits_of(Route(url)) == Traits(pages=True, resolves=True)
    for message in (DIGEST, Message("RECOVERED", "RECOVERED", "success")):
        assert deliver(Route(url), message, "thread") is None
    page, recovery = hook.received
    assert page[key] == recovery[key] == "thread" and page.get(action) != recovery[action] == ended


def test_the_route_has_the_last_word_on_paging():
    for url in (f"opsgenie://{KEY}", f"jira://{KEY}", f"spike://{KEY}", f"{DISCORD}?pages=yes&tts=no"):
        assert traits_of(Route(url)) == Traits(pages=True, resolves=False), url
    for url in (DISCORD, f"opsgenie://{KEY}?region=eu&pages=no"):
        assert traits_of(Route(url)) == Traits(pages=False, resolves=False), url
    assert deliver(Route(f"{DISCORD}?pages=maybe"), DIGEST, "") == "its option pages must be yes or no"


def test_a_route_that_pages_is_not_woken_for_a_warning(project, hook, monkeypatch):
    monkeypatch.setenv("GATE_ALERTS_PAYMENTS_ENG", f"{hook.url}?pages=yes")
    project.contract(PAYMENTS.replace("minimum: 0.01", "minimum: 0.01, severity: warn"))
    assert project.run(payments("a", amount="0")).outcome == "published"
    assert send_alerts(project.gate) == []
    project.run(payments("a", "a"))
    send_alerts(project.gate)
    assert hook.titles == [f"payments {DAY} BLOCKED"] and "pages" not in hook.received[0]
