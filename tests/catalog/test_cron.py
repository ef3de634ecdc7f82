from dagster._utils.schedules import cron_string_iterator, is_valid_cron_string

from gate_pipeline.catalog.cron import cron_problem

ITEMS = (
    "? 0 7 8 12 13 23 24 31 32 59 60 07 L l5 l8 5l 1#1 1#6 7#1 mon#2 mon-fri#2 1-3#1 1#1,2 1#1,2#2 *,1#1 *,5 mon jan "
    "fri-mon nov-feb 5-1 0-7 1-l l-5 l,15 */0 */5 */90 5/2 l/2 1-1 1-5/2 1, -1 h r r(1-3) r(3-1) r/2 15w mon/2 *-5 ?,1"
)
WHOLE = (
    "0 0 29 2 *|0 0 30 2 *|0 0 31 4 *|0 0 31 4,5 *|0 0 30,31 2 *|0 0 31 4 mon|0 0 L 2 *|0 0 15 * 1#1|0 0 15 * 1#3|"
    "0 0 L * L5|0 0 3 * L5|@DAILY|@midnight|@annually|@reboot|0 0 * *|0 0 * * * *"
)


def dagster_runs(cron):
    try:
        return is_valid_cron_string(cron) and bool(next(cron_string_iterator(1.7e9, cron, "UTC")))
    except ValueError:
        return False


def test_a_cron_is_accepted_exactly_when_dagster_can_run_it():
    plain = ["0", "0", "*", "*", "*"]
    crons = [" ".join([*plain[:at], item, *plain[at + 1 :]]) for at in range(5) for item in ITEMS.split()]
    crons += WHOLE.split("|")
    assert [cron for cron in crons if (cron_problem(cron) is None) != dagster_runs(cron)] == []
