import pytest

from evalstream import ConfigError
from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.replay.base import scratch
from evalstream.replay.follow.pace import LONGEST_DOUBT, PROOF, Lane, followers_share
from evalstream.replay.follow.schedule import TABLES, Schedule, Waiting


def drive(lane, start, seconds, codes=(), each_step=lambda now: None):
    """Every call takes a tenth of a second. Gives how many began at each step."""
    begun, permits = [], []
    for step in range(seconds * 10):
        now = start + step / 10
        each_step(now)
        while permits:
            lane.end(permits.pop(), codes, now)
        while lane.has_room(now):
            permits.append(lane.begin(1, now))
        begun.append(len(permits))
    for permit in permits:
        lane.end(permit, codes, start + seconds)
    return begun


@pytest.fixture
def lane():
    return Lane({"judge default": 16})


def test_it_starts_with_one_call_and_grows_to_its_share(lane):
    begun = drive(lane, 0, 5)
    assert begun[:2] == [1, 2]
    assert max(begun) == begun[-1] == 16


@pytest.mark.parametrize("code", ["rate_limited", "server_error", "a metric's own"])
def test_an_hours_outage_gets_two_calls_a_minute_and_its_end_is_noticed(lane, code):
    drive(lane, 0, 5)
    assert sum(drive(lane, 5, 3600, [code])) < 16 + 8 + 5 + 120
    assert drive(lane, 3605, 35)[-1] == 16


def test_while_workers_are_turned_away_it_makes_one_call_a_second(lane):
    drive(lane, 0, 5)
    assert sum(drive(lane, 5, 60, each_step=lane.give_way)) <= 60
    assert drive(lane, 65, 15)[-1] == 16


def test_a_failure_counts_only_when_it_is_the_retrys_own(lane):
    assert lane.counts(["too_long"], 0)
    assert not lane.counts(["timeout"], 0)
    assert lane.counts(["timeout"], LONGEST_DOUBT + 1)
    for _ in range(PROOF):
        lane.end(lane.begin(1, 0), [], 0)
    assert lane.counts(["timeout"], 0)
    assert not lane.counts(["rate_limited", "too_long"], LONGEST_DOUBT + 1)
    lane.end(lane.begin(1, 0), ["timeout"], 0)
    assert not lane.counts(["timeout"], 0)


def test_an_attempt_that_made_no_call_proves_nothing(lane):
    for _ in range(PROOF):
        lane.end(lane.begin(0, 0), [], 0)
    assert (lane.counts(["timeout"], 0), lane.limit(0)) == (False, 1)


def test_it_takes_a_quarter_of_a_judges_limits():
    config = Config(judge={"concurrency": 2}, judges={"big": {"rate": 10}})
    share = followers_share(config)
    assert (share.judge.concurrency, share.judge.rate, share.judge.retries) == (1, None, 0)
    assert (share.judges["big"].concurrency, share.judges["big"].rate) == (16, 2.5)


def test_a_retry_rests_longer_after_each_attempt_and_never_holds_up_others():
    with scratch(TABLES) as database:
        schedule = Schedule(database)
        for attempts, due in ((1, 2), (2, 30), (3, 120), (4, 480), (99, 3600)):
            schedule.add(b"a", "lane", attempts, failed_at=0, now=0)
            assert not schedule.next_due("lane", due - 1) and schedule.next_due("lane", due)

        schedule.set_state([b"a"], "taken")
        schedule.rest(Waiting(b"a", 0), now=0)
        schedule.add(b"from a clock that is ahead", "lane", 1, failed_at=10**9, now=50)
        assert schedule.next_due("lane", 60).key == b"from a clock that is ahead"


def test_it_takes_a_quarter_of_a_runners_rate():
    runners = {"paced": {"type": "mock", "rate": 10}, "free": {"type": "mock"}}
    share = followers_share(Config(runners=runners)).runners
    assert (share["paced"].options, share["free"].options) == ({"rate": 2.5}, {})


def test_a_rate_that_is_no_number_is_left_to_be_refused():
    runner = {"type": "rest", "base_url": "http://127.0.0.1:1", "rate": "10/s"}
    with pytest.raises(ConfigError, match=r"runners\.r\.rate"):
        assemble(followers_share(Config(runners={"r": runner})))
