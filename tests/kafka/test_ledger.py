from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from evalstream.kafka.ledger import Ledger


@given(st.lists(st.integers(1, 4), max_size=40), st.integers(0, 3), st.randoms())
def test_the_watermark_is_always_the_first_unfinished_offset(gaps, markers, random):
    offsets = list(accumulate(gaps, initial=100))
    ledger, unread, unfinished, position, passed = Ledger(100), list(offsets), [], 100, 0
    while unread or unfinished:
        if unread and (not unfinished or random.random() < 0.4):
            count = random.randint(1, len(unread))
            batch, unread = unread[:count], unread[count:]
            position = unread[0] if unread else batch[-1] + 1 + markers
            ledger.read(batch, position)
            unfinished += batch
        else:
            ledger.finish(unfinished.pop(random.randrange(len(unfinished))))
        assert ledger.watermark == min(unfinished, default=position)
        if random.random() < 0.3:
            ledger.confirm(ledger.checkpoint())
            passed = sum(offset < ledger.committed for offset in offsets)
        assert ledger.uncommitted == len(offsets) - len(unread) - passed
    assert ledger.watermark == offsets[-1] + 1 + markers


def test_what_finishes_during_a_commit_is_still_uncommitted():
    ledger = Ledger(0)
    ledger.read([0, 1], 2)
    ledger.finish(0)
    checkpoint = ledger.checkpoint()
    ledger.finish(1)
    ledger.confirm(checkpoint)
    assert (ledger.committed, ledger.watermark, ledger.uncommitted) == (1, 2, 1)


@given(st.permutations([0, 1, 0, 1, 2]))
def test_offsets_that_are_read_again_after_a_truncation_do_not_hold_the_commit(order):
    ledger = Ledger(0)
    ledger.read([0, 1], 2)
    ledger.read([0, 1, 2], 3)
    for offset in order:
        assert ledger.watermark < 3
        ledger.finish(offset)
    assert ledger.checkpoint() == (3, 5)
