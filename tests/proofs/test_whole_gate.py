"""Random projects, and all that a team does to them, compared with a plain model after every step.

PROOF_PROJECTS=FIRST-LAST chooses the seeds. PROOF_KILL_CHANCE is the share of releases that are first killed.
"""

import os
import random
import shutil
from contextlib import closing

import pytest

from tests.support.erasure import KEY
from tests.support.whole_gate.project import Plan, Terms
from tests.support.whole_gate.servers import Servers
from tests.support.whole_gate.session import Session
from tests.support.whole_gate.user import User, draw_target

pytestmark = [pytest.mark.proof, pytest.mark.services]

STEPS = 36
FIRST, LAST = map(int, os.environ.get("PROOF_PROJECTS", "1-12").split("-"))
KILL_CHANCE = float(os.environ.get("PROOF_KILL_CHANCE", "0.1"))


def draw_terms(chance):
    audience = chance.choice([None, None, None, "all", "large"])
    targets = (draw_target(chance, audience),) if chance.random() < 0.2 else ()
    return Terms(audience=audience, targets=targets, has_note=chance.random() < 0.3)


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_every_reader_gets_what_the_model_says(seed, tmp_path, monkeypatch, postgres, record_property):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATE_HASH_KEY", KEY)
    chance, schema = random.Random(seed), f"project_{seed}"
    plan = Plan.draw(chance)
    terms = {name: draw_terms(chance) for name in plan.members}
    with (
        closing(Servers(postgres, monkeypatch, tmp_path, schema)) as servers,
        closing(Session(tmp_path, chance, plan, terms, servers, schema, KILL_CHANCE)) as session,
    ):
        user = User(session, schema)
        try:
            while session.counts["steps"] < STEPS:
                user.act()
        except BaseException as error:
            error.add_note("\n".join([str(plan), str(terms), *session.log]))
            raise
        finally:
            record_property("counts", dict(session.counts))
    shutil.rmtree(tmp_path / "data")
