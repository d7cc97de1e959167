from datetime import datetime

import pytest

from wakelog.adapters.timers.schedule import Schedule, duration_ms
from wakelog.kernel.errors import BadInput


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 9 * * 1-5", "2026-10-23T09:00+02:00", "2026-10-26T09:00+01:00"),
        ("0 9 * * 1-5", "2027-03-26T09:00+01:00", "2027-03-29T09:00+02:00"),
        ("30 2 * * *", "2027-03-27T02:30+01:00", "2027-03-28T03:00+02:00"),
        ("30 2 * * *", "2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"),
        ("30 2 * * *", "2026-10-25T02:10+01:00", "2026-10-26T02:30+01:00"),
        ("0 * * * *", "2026-10-25T02:00+02:00", "2026-10-25T02:00+01:00"),
        ("@Daily", "2027-01-04T09:00+01:00", "2027-01-05T00:00+01:00"),
    ],
)
def test_a_clock_change_neither_moves_nor_repeats_a_cron_time(cron, after, expected):
    assert Schedule.parse(cron, timezone="europe/berlin").next_after(ms(after), 0) == ms(expected)


def test_an_interval_counts_real_hours_across_a_clock_change():
    start = ms("2026-10-25T01:00+02:00")
    schedule = Schedule.parse(every="2h", timezone="Europe/Berlin")
    assert schedule.next_after(start, start) == ms("2026-10-25T02:00+01:00")


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5h", " 1 Hour 30 mins ", "5400s"])
def test_a_duration_means_the_same_however_it_is_spelt(text):
    assert duration_ms(text) == 5_400_000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"every": "30"}, "not a duration"),
        ({"every": "1 month"}, "not a duration"),
        ({"every": "500ms"}, "not a duration"),
        ({"every": "0s"}, "one second"),
        ({"at": "01/02/2027"}, "not a time"),
        ({"cron": "0 0 9 * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "bad day"),
        ({"cron": "@daily", "timezone": "Europe/Budapes"}, "Europe/Budapest"),
        ({"cron": "@daily", "every": "1h"}, "exactly one"),
    ],
)
def test_a_schedule_that_could_be_misread_names_its_fault(given, cause):
    with pytest.raises(BadInput, match=cause):
        Schedule.parse(**given)
