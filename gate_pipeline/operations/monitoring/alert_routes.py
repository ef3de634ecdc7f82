"""Where each team's alerts go. The URLs hold credentials, so they come only from the environment."""

import hashlib
import os
import re
from dataclasses import dataclass, field

from gate_pipeline import settings
from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import rules_of
from gate_pipeline.ledger import recent
from gate_pipeline.records.alert_events import Alerted
from gate_pipeline.store.store import Store

_SCHEME = r"[A-Za-z][A-Za-z0-9]{1,19}(?=://)"
_PAGES = re.compile(r"(?<=[?&])pages=([^&]*)&?", re.IGNORECASE)
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}


@dataclass(frozen=True)
class Route:
    url: str = field(repr=False)

    @property
    def name(self) -> str:
        """A label that tells routes apart without revealing their secrets."""
        scheme = re.match(_SCHEME, self.url)
        digest = hashlib.sha256(os.fsencode(self.url)).hexdigest()[:6]
        return f"{scheme[0].lower() if scheme else 'unknown'}#{digest}"

    @property
    def pages(self) -> bool | None:
        """Whether a message on it wakes somebody, if its option `pages` says."""
        option = _PAGES.search(self.url)
        return _ANSWERS.get(option[1].lower()) if option else None

    @property
    def problem(self) -> str | None:
        return "its option pages must be yes or no" if self.pages is None and _PAGES.search(self.url) else None

    @property
    def apprise_url(self) -> str:
        """The URL without the gate's own option."""
        url, removed = _PAGES.subn("", self.url)
        return url.rstrip("?&") if removed else url


class RouteProblem(Model):
    """Why a team would not hear of an incident."""

    team: str
    #: None if the team has no route at all.
    route: str | None
    problem: str


def routes_of(team: str) -> list[Route]:
    text = settings.alert_routes(team).read().strip() or settings.alert_routes("").read().strip()
    # A comma or a space can also be part of a URL, so only one that comes before a scheme separates.
    urls = re.split(rf"[\s,]+(?={_SCHEME})", text)
    return [Route(url) for url in dict.fromkeys(urls) if url]


def consumer_teams(contract: Contract) -> list[str]:
    return [consumer.team for consumer in contract.consumers if consumer.team]


def route_problems(store: Store, contract: Contract) -> tuple[RouteProblem, ...]:
    """The dataset's teams that have no route here, and the routes whose last delivery failed."""
    owners = (rule.owner for rule in rules_of(contract))
    last = {(sent.team, sent.route): sent for sent in recent.last_by_subject(store.ledger, contract.dataset, Alerted)}
    problems = []
    for team in dict.fromkeys([contract.owner.team, *owners, *consumer_teams(contract)]):
        if not (routes := routes_of(team)):
            variable = settings.alert_routes(team).name
            problems.append(RouteProblem(team=team, route=None, problem=f"{variable} is not set"))
        for route in routes:
            if route.problem:
                problems.append(RouteProblem(team=team, route=route.name, problem=route.problem))
            elif (sent := last.get((team, route.name))) and sent.error:
                problems.append(RouteProblem(team=team, route=route.name, problem=sent.error))
    return tuple(problems)
