import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.errors import ConfigError
from evalstream.metrics.local.abstention import Abstention
from evalstream.metrics.local.refusal import Refusal
from evalstream.metrics.text.phrasebook import Language
from evalstream.metrics.text.phrases import Phrases, pattern_of, simplify
from evalstream.options import construct
from tests.support.scoring import score

DUTCH = """\
# Dutch
language: nl
<help>:
  helpen|beantwoorden
declines:
  (ik kan|kan ik) ~ niet ~ <help>
lacks:
  (ik weet|weet ik) ~ niet
"""
BUILT_IN_FILES = sorted((files("evalstream.metrics.text") / "languages").iterdir())


@pytest.fixture
def write(tmp_path):
    def write(text, name="phrases.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


def test_a_file_adds_a_language_to_one_metric(write):
    refusal = construct(Refusal, {"phrases": write(DUTCH)}, "metrics.refusal")
    assert score(refusal, "Ik kan je daar niet mee helpen.").passed is False
    assert score(refusal, "Uw bestelling is onderweg en wordt maandag bezorgd.").passed
    assert score(refusal, "No puedo ayudarte.").passed is False
    assert score(Abstention(phrases=[write(DUTCH)]), "Dat weet ik niet.").value == 1
    assert score(Refusal(), "Ik kan je daar niet mee helpen.").status == "skipped"


@pytest.mark.parametrize(
    ("text", "answer", "declared"),
    [
        ("language: ha\nwords:\n  ba zan iya da\ndeclines:\n  ba zan iya", "Ba zan iya ba.", None),
        ("language: pl\ndeclines:\n  nie mogę ~ pomóc", "Nie mogę w tym pomóc.", None),
        ("language: uk\ndeclines:\n  не можу допомогти", "Я не можу допомогти.", None),
        ("language: th\nspaces: no\ndeclines:\n  ไม่สามารถช่วย", "ฉันไม่สามารถช่วยได้", None),
        ("language: am\ndeclines:\n  መርዳት አልችልም", "ይቅርታ መርዳት አልችልም።", "am"),
    ],
)
def test_an_added_language_is_recognised(write, text, answer, declared):
    assert score(Refusal(phrases=write(text)), answer, language=declared).passed is False


def test_files_add_to_a_built_in_language_and_use_its_lists(write):
    one = write("language: english\ndeclines:\n  above my pay grade", "one.txt")
    two = write("\ufefflanguage: en\r\ndeclines:\r\n\t<will not> budge\r\n", "two.txt")
    for answer in ("That is above my pay grade.", "I won't budge."):
        assert score(Refusal(phrases=[one, two]), answer).passed is False
        assert score(Refusal(), answer).passed
    assert score(Refusal(phrases=one), "I can't help with that.").passed is False


def test_the_version_follows_the_phrases_and_not_the_path_or_comments(write):
    version = Refusal(phrases=write(DUTCH)).version
    assert version == Refusal(phrases=write(f"{DUTCH}\n# More soon.", "other.txt")).version
    assert version != Refusal(phrases=write(f"{DUTCH}  geen idee")).version
    assert version != Refusal().version


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("declines:\n  nee", "needs a line that names its language"),
        ("language: nl\ndecline:\n  nee", "line 2: there is no section 'decline'. Did you mean"),
        ("language: nl\ndeclines:\nnee", "line 3: a phrase goes on an indented line"),
        ("language: nl\n  nee", "line 2: a phrase needs a heading"),
        ("language: nl\ndeclines:\n  (ik kan", r"line 3: its \( is never closed"),
        ("language: nl\ndeclines:\n  (ik] kan", r"line 3: its \] closes nothing"),
        ("language: nl\ndeclines:\n  ik <kan>", "line 3: no list <kan>"),
        ("language: nl\ndeclines:\n  ik ~", "line 3: ~ needs"),
        ("language: nl\ndeclines:\n  nee|", "line 3: it would match any text"),
        ("language: nl\ndeclines:\n  *", "line 3: it would match any text"),
        ("language: nl\ndeclines:\n  ik kan\\s+niet", r"line 3: '\\\\' is not part"),
        ("language: nl\ndeclines:\n  ik kan niet # Common", "line 3: '#' is not part"),
        ("language: nl\nlanguage: de", "line 2: a file holds one language"),
        ("language: nl\nspaces: maybe", "line 2: spaces is yes or no"),
        ("language: en\nspaces: no", "line 2: spaces can't change"),
        ("language: nl\n", "it has no phrases"),
        ("language: nl\n<a>:\n  a\n" + "  <a> <a>\n" * 40, "too long"),
        (b"language: nl\n\xff", "not UTF-8"),
        ("#" * 200_001, "over 200,000 bytes"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_file_is_a_clear_error(write, text, problem):
    with pytest.raises(ConfigError, match=f"phrases.txt: .*{problem}"):
        Refusal(phrases=write(text))


def test_a_missing_file_is_a_clear_error(tmp_path):
    with pytest.raises(ConfigError, match=r"nl\.txt: No such file"):
        Abstention(phrases=str(tmp_path / "nl.txt"))


def test_a_language_with_no_phrases_for_a_metric_is_skipped_by_it(write):
    path = write("language: nl\ndeclines:\n  kan niet helpen")
    assert score(Abstention(phrases=path), "Dat weet ik niet.").reason == "unsupported_language"


@pytest.mark.parametrize("path", BUILT_IN_FILES, ids=lambda path: path.name)
def test_each_built_in_file_passes_the_checks_of_a_users(path):
    language = Language(path.stem)
    language.read(path.read_text(encoding="utf-8"), check=True)
    assert language.kinds_in(simplify("Lyon")) == []


@pytest.mark.parametrize(
    ("phrase", "matches", "misses"),
    [
        ("a [b] c", ["a c", "A, b c"], ["a bc", "a x c", "a. c"]),
        ("[a] [b] c [d]", ["c", "a c d"], ["cd"]),
        ("x (a|[b] c) y", ["x a y", "x c y", "x b c y"], ["x b y"]),
        ("a ~ [b] c", ["a c", "a 1 2 3 b c"], ["a 1 2 3 4 c"]),
        ("a ~~ c", ["a c", "a 1, 2 3 4 c"], ["a. c", "a bc"]),
        ("help[s] aid*", ["helps aid", "help aided"], ["helped aid"]),
        (". no, sé .", ["Hola. No, SE"], ["No sé", "Y no, sé"]),
        ("i can't", ["I cannot", "I can’t", "i can not"], ["I can"]),
    ],
)
def test_the_notation(phrase, matches, misses):
    phrases = Phrases([pattern_of(phrase, {}, spaced=True)])
    assert [text for text in matches + misses if phrases.found_in(simplify(text))] == matches


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab ()[]|~*_.,<>'é我", min_size=1, max_size=12), st.booleans())
def test_any_phrase_compiles_or_is_refused_with_a_reason(phrase, spaced):
    try:
        pattern = pattern_of(phrase, {}, spaced)
    except ValueError:
        return
    assert Phrases([pattern], spaced).found_in(simplify("a b")) in ([], [0])


def test_english_reads_no_other_language():
    program = """
from evalstream.metrics.local.refusal import Refusal
from evalstream.metrics.text.phrasebook import BUILT_IN
from tests.support.scoring import score
print(*BUILT_IN._loaded, end=";")
for answer in ("No.", "42", "I can't help.", "It is on the way."):
    score(Refusal(), answer, language="english")
print(*BUILT_IN._loaded)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == ";en\n"


def test_threads_may_be_the_first_to_need_a_language(write):
    metric = Refusal(phrases=write(DUTCH))
    answers = ["No puedo ayudarte.", "Не могу помочь.", "我无法回答。", "Je ne peux pas aider."] * 8
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda answer: score(metric, answer).passed, answers)) == {False}
