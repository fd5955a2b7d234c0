from datetime import UTC, datetime

import pytest

from evalstream.errors import ConfigError
from evalstream.formats.where import Where

VALUE = {
    "env": "prod",
    "code": "007",
    "big": 2**60 + 1,
    "tags": ["a", "b"],
    "cell": "0.25",
    "flag": "TRUE",
    "at": "2027-01-04T10:00:00Z",
    "text": "I can't = help",
    "http.route": "/ask",
    "scores": {"refusal": {"passed": False, "value": 1.0}, "tone": {"passed": None, "value": None}},
}
HOLD = """env=prod, env == 'prod', env!=dev, code=007, tags=b, tags!=c, tags[0]=a, cell<0.5,
flag=true, at>=2027-01, text~CAN'T, text=I can't = help, text!~sorry, http.route=/ask,
scores.refusal.passed=false, scores.refusal.value=1, scores.tone.value=null, absent=null,
absent!=x, scores.*.passed=false, big=1152921504606846977"""
FAIL = """env=Prod, env!=prod, code=7, tags=c, tags!=a, tags[2]=a, cell>0.5, env>1, at<2027-01,
scores.refusal.passed=0, scores.refusal.value=true, scores.tone.value<0.5, absent=x,
scores.tone.passed=false, env=null, env.deeper=prod, big=1152921504606846976"""


@pytest.mark.parametrize("condition", HOLD.split(","))
def test_conditions_that_hold(condition):
    assert Where([condition]).matches(VALUE)


@pytest.mark.parametrize("condition", FAIL.split(","))
def test_conditions_that_fail(condition):
    assert not Where([condition]).matches(VALUE)


def test_all_must_hold_and_a_list_is_a_choice():
    assert Where({"env": ["dev", "prod"], "scores.refusal.passed": False}).matches(VALUE)
    assert not Where({"env": "prod", "tags": "c"}).matches(VALUE)
    assert Where([]).matches(None)
    assert not Where("env=prod").matches([1, "two"])


@pytest.mark.parametrize("condition", ["env", "=x", " =x", "score<low", "score<nan"])
def test_a_wrong_condition_is_refused(condition):
    with pytest.raises(ConfigError):
        Where([condition])


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-15 11:00:00",
        "2024-01-15T06:00-05:00",
        1705316400,
        datetime(2024, 1, 15, 11, tzinfo=UTC),
    ],
)
def test_times_are_compared_as_times(time):
    assert Where(["at>2024-01-15T10:59:00Z", "at<2024-01-15T12:01+01:00"]).matches({"at": time})
    assert not Where(["at<2024-01"]).matches({"at": time})
