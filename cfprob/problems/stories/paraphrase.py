"""Whether a mention in other words means an event, or its opposite.

Every word of the mention must be accounted for. One that is left over may be what changes the meaning, as in 'the
sprinkler is broken', so it is let through only in a position where it cannot: a subject, a time or a place.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from cfprob.problems.stories import english
from cfprob.problems.stories.phrases import Phrase, Word

__all__ = ["Match", "match_phrases", "roles_differ"]

_HARMLESS = english.CATEGORIES | english.LIGHT_VERBS
_PLACE_PREPOSITIONS = ("on", "in", "at", "during")
_SAME_WITH_PARTICLE = {
    (english.stem(verb), particle)
    for verb, particle in map(str.split, ("burn down", "break down", "break out", "wake up", "fill up", "dry out"))
}


@dataclass(frozen=True)
class Match:
    """`agrees` is false for the opposite. `loose` counts the words that only one of the two phrases has.

    `time` and `subject` are what the mention adds about when and to whom, if anything.
    """

    agrees: bool
    loose: int
    time: str
    subject: str


def roles_differ(first: Phrase, second: Phrase) -> bool:
    """Whether the same words say different things: 'Ann calls Bo' and 'Bo calls Ann', 'to Rome' and 'from Rome'."""
    if len(first.words) != len(second.words):
        return False
    pairs = list(zip(first.words, second.words, strict=True))
    moved = [index for index, (a, b) in enumerate(pairs) if a.concept != b.concept]
    same_frame = all((a.after in english.PREPOSITIONS) == (b.after in english.PREPOSITIONS) for a, b in pairs)
    if len(moved) == 2 and same_frame and (moved[1] - moved[0] > 1 or pairs[moved[1]][0].after in english.PREPOSITIONS):
        return True
    return all(a.stem == b.stem for a, b in pairs) and any({a.after, b.after} == {"to", "from"} for a, b in pairs)


def match_phrases(mention: Phrase, event: Phrase, vocabulary: Set[str]) -> Match | None:
    """How `mention` relates to `event` taken without its denial. `vocabulary` has the stems of all the events."""
    if roles_differ(mention, event):
        return None
    relations = {
        (mine, theirs): relation
        for mine in mention.words
        for theirs in event.words
        if (relation := _relation(mine, theirs)) is not None
    }
    same = {pair for pair, agrees in relations.items() if agrees}
    # 'Hot and cold tap' holds both ends of a scale, and opposes nothing by it.
    opposed = {pair for pair in relations if all(pair[0] != a and pair[1] != b for a, b in same)}
    flips = len({mine for mine, _ in opposed})
    extra = [word for word in mention.words if all(word != mine for mine, _ in relations)]
    missing = [word for word in event.words if all(word != theirs for _, theirs in relations)]
    loose = len(extra) + len(missing)
    if not any(theirs.concept != english.DEGREE and theirs.stem not in _HARMLESS for _, theirs in relations):
        return None

    denying = [word for word in extra if _denies(word, mention)]
    flips += len(denying)
    extra = [word for word in extra if word not in denying and not _is_harmless(word, mention)]
    # 'No rain' rules out heavy rain, but 'rain' does not say that it was heavy.
    spare = _HARMLESS | {
        word.stem for word in missing if word.concept == english.DEGREE and word.end and mention.denied
    }
    missing = [word for word in missing if word.stem not in spare]
    if flips > 1 or (missing and not _may_omit(missing, extra, mention, event)):
        return None
    if not all(_is_aside(word, mention, extra, vocabulary) for word in extra):
        return None
    time = " ".join(word.text for word in extra if word.stem in english.TIMES)
    subject = " ".join(word.text for word in extra if _is_named_subject(word, mention))
    return Match(mention.denied == bool(flips), loose, time, subject)


def _relation(first: Word, second: Word) -> bool | None:
    """True for the same meaning, false for the opposite, and `None` for unrelated words."""
    if first.concept == second.concept:
        return first.end == second.end
    for scale in english.LOOSE_SCALES:
        if first.stem in scale and second.stem in scale:
            return (scale[first.stem] == scale[second.stem]) == (_is_prefixed(first) == _is_prefixed(second))
    return None


def _is_prefixed(word: Word) -> bool:
    return word.end != english.SCALE_OF.get(word.stem, ("", True))[1]


def _denies(word: Word, mention: Phrase) -> bool:
    return word.stem in english.DENYING or (
        word.stem in english.CURING and any(other.after in ("from", "of") for other in mention.words)
    )


def _is_harmless(word: Word, mention: Phrase) -> bool:
    position = mention.words.index(word)
    if word.text in ("live", "lives", "lived", "living"):  # 'lives near a school', unlike 'the patient lives'
        return position < len(mention.words) - 1
    if word.stem == "go":  # 'goes to the beach', unlike 'the pain is gone'
        return any(other.after == "to" for other in mention.words[position + 1 :])
    if position and (mention.words[position - 1].stem, word.text) in _SAME_WITH_PARTICLE:
        return True
    return word.stem in _HARMLESS


def _may_omit(missing: list[Word], extra: list[Word], mention: Phrase, event: Phrase) -> bool:
    """A mention may shorten a name, but not swap one of its words for another or drop the word that gives its state."""
    if any(word.stem not in english.PEOPLE for word in extra) or 2 * len(missing) > len(event.words):
        return False
    if any(word.stem in english.SCALE_OF or word.stem in english.DENYING or not word.end for word in missing):
        return False
    if extra and any(word.stem in english.PEOPLE for word in missing):
        return False
    head = event.words[-1]  # 'Rain' is not short for 'rain forecast', though 'the bell' is for 'the bell rings'.
    return head not in missing or head.text.endswith(("s", "ing", "ed")) or head.after in english.PREPOSITIONS


def _is_aside(word: Word, mention: Phrase, extra: list[Word], vocabulary: Set[str]) -> bool:
    if word.stem in english.TIMES or (word.stem in english.PEOPLE and word == mention.words[0]):
        return True
    if word.stem in vocabulary or word.stem in english.SCALE_OF:
        return False
    matched = [other for other in mention.words if other not in extra]
    if _is_named_subject(word, mention):  # 'Ann smokes', 'Ann is late'
        return mention.is_clause or len(matched) > 1 or matched[0].text.endswith(("s", "ed"))
    if not word.after and all(other.after for other in matched):  # The subject of 'the farm has a high yield'.
        return matched[0].after in ("has", "have", "had")
    # A place, after an event that is complete without it: 'there is ice on the road', unlike 'the car is on fire'.
    return word.after in _PLACE_PREPOSITIONS and (not mention.is_clause or any(other.after for other in matched))


def _is_named_subject(word: Word, mention: Phrase) -> bool:
    is_common = word.stem in english.PEOPLE or word.stem in english.TIMES
    return not is_common and mention.text.partition(" ")[0] == word.text.title()
