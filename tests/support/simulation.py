"""Made-up experiments with a known truth, to count how often `compare` gives a verdict.

`python -m tests.support.simulation [TRIALS [SEED]]` prints the rates that the docs give.
"""

import random
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial

import orjson

from evalstream.results.database import temporary_database
from evalstream.results.pairing import paired
from evalstream.results.verdicts import of_contests, of_pairs
from evalstream.results.views import MetricComparison, MetricInfo

# A layout gives, for each assistant, the question and the session of each of its answers.


def sessions_of(*lengths):
    def layout(rng):
        asked = list(enumerate(n for n, length in enumerate(lengths) for _ in range(length)))
        return asked, asked

    return layout


def regrouped(old, new):
    """The same questions, dealt into other sessions."""

    def layout(rng):
        questions, sessions = zip(*new(rng)[0], strict=True)
        return old(rng)[0], list(zip(questions, rng.sample(sessions, len(sessions)), strict=True))

    return layout


def popular(rng):
    """Forty questions that come up again and again, some far more than others."""
    weights = [1 / (5 + n) for n in range(40)]
    return [
        [(question, n // 10) for n, question in enumerate(rng.choices(range(40), weights, k=200))]
        for _ in range(2)
    ]


def reruns(rng):
    """One set of 30 questions, put to each assistant ten times."""
    return [[(question, run) for run in range(10) for question in range(30)]] * 2


UNEVEN = sessions_of(30, 20, 10, *[4] * 5, *[2] * 10)
LAYOUTS = {
    "100 sessions of 1 turn": ("id", sessions_of(*[1] * 100)),
    "10 sessions of 6": ("id", sessions_of(*[6] * 10)),
    "40 sessions of 4": ("id", sessions_of(*[4] * 40)),
    "18 sessions of 2 to 30": ("id", UNEVEN),
    "1 session of 40, and 60 of 1": ("id", sessions_of(40, *[1] * 60)),
    "40 sessions of 4, alike on both sides": ("query", sessions_of(*[4] * 40)),
    "20 sessions of 6, regrouped": ("query", regrouped(*[sessions_of(*[6] * 20)] * 2)),
    "18 uneven sessions, regrouped": ("query", regrouped(UNEVEN, UNEVEN)),
    "100 sessions against 10": (
        "query",
        regrouped(sessions_of(*[1] * 100), sessions_of(*[10] * 10)),
    ),
    "10 sessions against 100": (
        "query",
        regrouped(sessions_of(*[10] * 10), sessions_of(*[1] * 100)),
    ),
    "40 popular questions in 20 sessions": ("query", popular),
    "30 questions, run 10 times": ("query", reruns),
}


def graded(rng, layout, *, session_effect, gain=0.0):
    """Each assistant's `(question, session, value)`. Only `gain` tells the two apart."""
    hardness = defaultdict(lambda: rng.gauss(0, 0.05))
    for side, asked in enumerate(layout(rng)):
        mood = defaultdict(lambda: rng.gauss(0, session_effect))
        middle = 0.5 + gain * (side - 0.5)
        yield [
            (q, s, min(1.0, max(0.0, middle + hardness[q] + mood[s] + rng.gauss(0, 0.1))))
            for q, s in asked
        ]


def lopsided(rng, layout):
    """Both fail one answer in ten: the baseline here and there, the candidate in whole sessions."""
    old, new = layout(rng)
    passes = defaultdict(lambda: float(rng.random() > 0.1))
    yield [(question, session, float(rng.random() > 0.1)) for question, session in old]
    yield [(question, session, passes[session]) for question, session in new]


NO_DIFFERENCE = {
    "independent": partial(graded, session_effect=0),
    "session effects": partial(graded, session_effect=0.3),
    "lopsided": lopsided,
}
BETTER = partial(graded, session_effect=0.1, gain=0.2)


def _rows(answers, match, trial):
    """An experiment's answers as a store holds them: its scores, and its contests."""
    for arm, own in enumerate(answers):
        for question, session, value in own:
            yield (
                0,
                (trial, question, arm, session + 1000 * arm * (match != "id"), value, value < 0.5),
            )
    # As in the engine, each assistant's first answer to a question competes.
    old, new = ({q: rest for q, *rest in reversed(own)} for own in answers)
    for question in old.keys() & new.keys():
        (session, left), (other, right) = old[question], new[question]
        yield 1, (trial, question, 0, session, left - right >= 0.03, 0)
        yield 1, (trial, question, 1, other, right - left >= 0.03, 0)


def with_answers(session, rows):
    """Makes the table that `pairing` adds up. Each trial is a series, so one query serves all."""
    session.keep(
        "answers",
        """SELECT r[1]::INT AS series, r[2] AS question, r[3]::TINYINT AS arm,
            r[4]::UBIGINT AS session, r[5] AS value, r[6] AS failed
        FROM (SELECT unnest(from_json($rows, '[["DOUBLE"]]')) AS r)""",
        rows=orjson.dumps(rows).decode(),
    )
    return session


@contextmanager
def scratch():
    with temporary_database() as database, database.reading(None) as session:
        yield session


def verdicts(session, name, experiment, trials, seed):
    """How often each verdict was given on the mean, on the failure rate and on the contests."""
    match, layout = LAYOUTS[name]
    rng, tables = random.Random(f"{seed} {name}"), ([], [])
    for trial in range(trials):
        for table, row in _rows(list(experiment(rng, layout)), match, trial):
            tables[table].append(row)
    scores = paired(with_answers(session, tables[0]), share_sessions=match == "id")
    contests = paired(with_answers(session, tables[1]), share_sessions=False)
    blank = MetricComparison("turn", "m", "", True, 0, "too_little_data")
    info = MetricInfo("best_of", "m", "", True, None, None, None, False)
    metrics = [of_pairs(blank, each) for each in scores.values()]
    return (
        Counter(each.verdict for each in metrics),
        Counter(each.failure_verdict for each in metrics),
        Counter(of_contests(info, each).verdict for each in contests.values()),
    )


def _table(trials=1000, seed=1):
    def rates(name, experiment, *wanted):
        with scratch() as session:
            counts = verdicts(session, name, experiment, trials, seed)
        return " / ".join(f"{100 * sum(c[v] for v in wanted) / trials:.1f}" for c in counts)

    for name, (match, _) in LAYOUTS.items():
        false = [rates(name, each, "better", "worse") for each in NO_DIFFERENCE.values()]
        print(f"| {match} | {name} | {' | '.join(false)} | {rates(name, BETTER, 'better')} |")


if __name__ == "__main__":
    _table(*map(int, sys.argv[1:]))
