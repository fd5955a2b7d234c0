import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.kafka.shrinking import clip

SOURCE = {"topic": "t" * 249, "partition": 3, "offset": 17}
LONG = st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 5000))


@given(LONG, LONG, st.lists(LONG, max_size=5), st.integers(8000, 30_000))
def test_a_record_fits_and_keeps_its_origin_and_the_start_of_each_text(query, answer, more, limit):
    record = {"query": query, "answer": answer, "details": {"more": more}, "source": SOURCE}
    data = clip(json.dumps(record).encode(), limit, clipped=True)
    assert len(data) <= limit
    clipped = json.loads(data)
    assert clipped["source"] == SOURCE
    assert clipped["clipped"] is True
    for key in ("query", "answer"):
        assert record[key].startswith(clipped[key].removesuffix("…"))


@pytest.mark.parametrize("many", [list(range(50_000)), {str(n): n for n in range(50_000)}])
def test_many_small_things_are_cut_too(many):
    assert len(clip(json.dumps({"many": many}).encode(), 2000)) <= 2000


def test_so_is_a_tree_with_no_long_text_and_no_wide_map():
    tree = 0
    for _ in range(12):
        tree = {"a": tree, "b": tree}
    assert len(clip(json.dumps({"tree": tree}).encode(), 2000)) <= 2000


def test_a_limit_that_nothing_could_meet_still_gives_a_record():
    assert json.loads(clip(json.dumps({"source": SOURCE}).encode(), 10)) == {"source": SOURCE}
