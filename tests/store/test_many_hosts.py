"""Four processes that share no folder backfill one dataset while both servers crash."""

import json
import os
import time
from collections import Counter
from datetime import date, timedelta

import pytest

from tests.support.project import PAYMENTS, payments
from tests.support.sites import AUDIENCE, Site

pytestmark = pytest.mark.services

DAYS = [str(date(2024, 3, 1) + timedelta(days=number)) for number in range(24)]
BAD = DAYS[10]


def test_a_backfill_on_four_hosts_survives_a_restart_of_each_server(shared, seaweed, postgres, tmp_path):
    hosts = [Site(tmp_path / f"host-{number}", shared.incoming) for number in range(4)]
    for site in (shared, *hosts):
        site.contract(PAYMENTS, AUDIENCE)
    for day in DAYS:
        shared.deliver(payments(f"{day}/1", f"{day}/2", amount="-1" if day == BAD else "5"), day)

    def start(number):
        """Each has six days of its own first, and then the next host's."""
        days, own = DAYS[number * 6 : number * 6 + 12], str(hosts[number].root)
        arguments = ("run", "payments", "--from", days[0], "--to", days[-1], "--format", "json")
        return hosts[number].process(*arguments, env=os.environ | {"TMPDIR": own, "HOME": own})

    def finish(processes):
        printed = [process.communicate(timeout=240) for process in processes]
        return [json.loads(line) for out, _ in printed for line in out.splitlines()], [err for _, err in printed]

    processes = [start(number) for number in range(4)]
    try:
        for server, releases in ((postgres, 3), (seaweed, 9)):
            while shared.gate.store.ledger.release("payments") < releases:
                assert any(process.poll() is None for process in processes), finish(processes)
                time.sleep(0.05)
            assert shared.gate.store.ledger.release("payments") < len(DAYS) - 1
            server.restart()
        first, errors = finish(processes)
        print("Exit codes of the first runs:", [process.returncode for process in processes], *errors)
        assert not any("unexpectedly" in text for text in errors)
        processes = [start(number) for number in range(4)]
        second, errors = finish(processes)
        assert [process.returncode for process in processes] == [1, 1, 0, 0], errors
    finally:
        for process in processes:
            process.kill()

    good = [day for day in DAYS if day != BAD]
    released = Counter(pointer.partition for event in shared.events("released") for pointer in event.pointers)
    told = Counter(each["partition"] for each in (*first, *second) if each["outcome"] == "published")
    assert released == dict.fromkeys(good, 1) and told <= released
    assert len(shared.events("landed")) == len(DAYS)
    rows = [f"{day}/{row}" for day in good for row in (1, 2)]
    assert shared.served() == shared.served(dataset="payments__team") == rows
    shared.ok("verify")
    assert [[path.name for path in host.root.iterdir()] for host in hosts] == [["contracts"]] * 4
