import gc
import logging
from collections import Counter

import pytest

from evalstream.engine.settling import Settler
from evalstream.kafka import partitions
from evalstream.kafka.ledger import Ledger
from evalstream.worker import changelog
from tests.faults.naive_worker import NaiveLedger
from tests.simulation.schedule import FAULTS, prepare, simulate


@pytest.fixture(autouse=True)
def _simulated(monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "evalstream")
    prepare(monkeypatch.setattr)
    gc.freeze()  # Or the collector would keep walking all that the other tests have loaded.
    yield
    gc.unfreeze()


def test_a_thousand_schedules_of_faults_lose_nothing():
    seen = sum((simulate(seed).seen for seed in range(1000)), Counter())
    wanted = (*FAULTS, "slow call", "broken call", "hung call", "gap", "deferred", "repeat")
    assert min(seen[each] for each in wanted) > 30


def test_a_seed_gives_the_same_run_each_time():
    assert [simulate(seed).seen for seed in range(10)] == [simulate(n).seen for n in range(10)]


class OneTooFar(Ledger):
    @property
    def watermark(self):
        return super().watermark + bool(self._waiting)


class BlindToGaps(Ledger):
    def read(self, offsets, position):
        super().read(range(self._position, position), position)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (partitions, "Ledger", NaiveLedger, "committed without their outputs"),
        (partitions, "Ledger", OneTooFar, "committed without their outputs"),
        (partitions, "Ledger", BlindToGaps, "stuck at"),
        (Settler, "wrote", lambda *_: None, "committed with"),
        (changelog, "_owned", lambda *_: True, "came back|was scored with"),
    ],
    ids=["naive", "one too far", "blind to gaps", "acks unconfirmed", "trusts a former owner"],
)
def test_it_fails_when_a_part_is_broken_on_purpose(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(1000):
            simulate(seed)
