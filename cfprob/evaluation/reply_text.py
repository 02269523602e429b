"""Finding the answer in a solver's free text."""

import re

from cfprob.evaluation.items import Kind

# An answer is a few words. Reading no more than this keeps every pattern quick on hostile text.
LONGEST_ANSWER = 300
# A reply with no marker is read as the answer itself only if it is this short.
LONGEST_BARE_ANSWER = 40

_MARKER = re.compile(
    r"\banswer[*_]{0,2} ?(?::|=|is\b:?)[*_ \t]{0,9}\n{0,2}(?P<line>[^\n]{0,300}?)(?=\banswer ?:|\n|$)"
    r"|\\boxed\{(?P<box>(?:[^{}]|\{[^{}]{0,99}\}){0,300})\}"
    r"|<answer>(?P<tag>[^<]{0,300})</answer>",
    re.IGNORECASE,
)
_NUMBER = r"(?<![\w.])-?(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d{1,2})?(?: ?/ ?\d+(?:\.\d+)?)?(?: ?%| percent)?"
_RANGE = re.compile(
    rf"[\[(] ?({_NUMBER}) ?[,;] ?({_NUMBER}) ?[\])]|({_NUMBER}) ?(?:to|and|–|- ?|(?:<=?|≤)[^<≤]+(?:<=?|≤)) ?({_NUMBER})"
)
_ABSTENTION = re.compile(
    r"(?:not|non|un)[ _-]?(?:point[ -])?(?:identifi|determin)|underdetermined|indeterminate|abstain|unknown"
    r"|can(?:not|'t|’t| not) (?:be )?(?:determine|identif|know|tell|say)|(?:not enough|insufficient) information"
    r"|do(?: not|n't|n’t) know"
)

Found = tuple[str, tuple[float, ...]]
"""The form of an answer (`point`, `bounds`, `values` or `abstention`) and its numbers."""


def answer_in(text: str, kind: Kind) -> Found | None:
    """The last answer that the text marks as one, or `None` if there is none that can be read.

    >>> answer_in("Step 1... so 7 of 20.\\n**ANSWER:** 35%", "probability")
    ('point', (0.35,))
    """
    marked = [found for match in _MARKER.finditer(text) if (found := match[match.lastindex or 0].strip())]
    if marked:
        return read_answer(marked[-1], kind)
    bare = text.strip()
    if kind == "yes_no" and (verdict := re.match(r"\W{0,3}(yes|no)\W{0,2}(?:[,.!\n]|$)", bare, re.IGNORECASE)):
        return read_answer(verdict[1], kind)
    return read_answer(bare, kind) if len(bare) <= LONGEST_BARE_ANSWER else None


def read_answer(answer: str, kind: Kind) -> Found | None:
    answer = re.sub(r"\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\}", r"\1/\2", answer[:LONGEST_ANSWER].casefold())
    answer = " ".join(re.sub(r"\\[a-z]+|[\\*`${}]", " ", answer).replace("−", "-").split())
    abstains = bool(_ABSTENTION.search(answer))
    if kind == "yes_no":
        found = _verdict(answer)
    elif kind == "probability":
        found = _probability(answer, abstains)
    else:
        found = _whole_numbers(answer, kind)
    return found or (("abstention", ()) if abstains else None)


def _verdict(answer: str) -> Found | None:
    first = re.match(r"\W*(yes|true|1|no|false|0)(?![\w/]|\.\d| or\b)", answer)
    return ("values", (int(first[1] in ("yes", "true", "1")),)) if first else None


def _result(answer: str) -> str:
    """Without a remark in brackets after it, or the working before it."""
    return re.split(r"[=≈]", re.sub(r"(?<=[\d%\]]) \([^()]*\)\.?$", "", answer))[-1]


def _probability(answer: str, abstains: bool) -> Found | None:
    if span := _RANGE.search(answer if re.search("[<≤].+[<≤]", answer) else _result(answer)):
        low, high = (end for end in span.groups() if end is not None)
        shares_sign = high.endswith("%") and _value(low) > 1  # As in 10-50%.
        return "bounds", (_value(low + "%" * shares_sign), _value(high))
    numbers = re.findall(_NUMBER, _result(answer))
    # Beside an abstention, a bare 0 or 1 is a variable's value. Any other number is a guess, and counts as one.
    if len(numbers) != 1 or (abstains and numbers[0] in ("0", "1")):
        return None
    value = _value(numbers[0])
    if re.search("at least|more than|greater than|[>≥]", answer):
        return "bounds", (value, 1.0)
    if re.search("at most|less than|[<≤]", answer):
        return "bounds", (0.0, value)
    return "point", (value,)


def _whole_numbers(answer: str, kind: Kind) -> Found | None:
    result = _result(answer) if kind == "number" else re.sub(r"\by ?=", "", answer)
    if kind == "number":
        result = re.sub(r"(?<=\d),(?=\d{3}\b)", "", result)
    numbers = tuple(_value(number) for number in re.findall(_NUMBER, result))
    return ("values", numbers) if numbers and (kind == "set" or len(numbers) == 1) else None


def _value(number: str) -> float:
    digits, scale = re.subn(" ?%| percent", "", number)
    numerator, _, denominator = digits.partition("/")
    divisor = float(denominator or 1) * 100**scale
    return float(numerator) / divisor if divisor else float("nan")
