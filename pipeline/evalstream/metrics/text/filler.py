"""English words that carry no fact of their own."""

from evalstream.metrics.text.words import FUNCTION_WORDS, NUMBER_WORDS, forms, word_set

# What a faithful paraphrase adds: links, hedges, light verbs, and talk about the source itself.
_FIXED = """
    able according accordingly actually additional additionally alright alternatively amongst
    anyone anything apparently approximately available back based basically besides brief briefly
    came certain certainly clearly common commonly concise consequently crucial currently despite
    different directly done due e eg especially essential essentially etc exactly example examples
    finally firstly found furthermore g gave general generally given gone got helpful hence
    hmm ie importance important importantly indeed instance instead key kind kinds knew known
    largely lastly later lot lots made main mainly meant meanwhile moreover mostly multiple
    namely nearly necessary nevertheless next nonetheless notable notably oh ok okay often
    otherwise overall particular particularly please possible possibly potential potentially
    primarily primary quite rather really regarding relevant respectively roughly said secondly
    seen several shown significant significantly similar similarly simply someone something
    sometimes specific specifically sure taken therefore thereby together told took typical
    typically ultimately unfortunately usual usually variety various well went whereas yeah yep
"""
_INFLECTED = """
    add address allow answer appear article aspect become call come conclude conclusion consider
    consist contain context cover depend describe detail discuss document emphasize enable ensure
    explain factor feature find follow get give go help highlight include indicate information
    involve keep know let list locate make mean mention need note offer option passage provide
    put question range refer relate remain require result say see seem serve show source state
    step suggest summarize summary take tell text thing try type use way
"""

FILLER = (
    FUNCTION_WORDS
    | NUMBER_WORDS
    | word_set(_FIXED)
    | {"used", "using", "uses", "goes", "going"}
    | {form for word in _INFLECTED.split() for form in (word, *forms(word))}
)
