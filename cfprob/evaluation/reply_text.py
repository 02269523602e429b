"""Finding the answer in a solver's free text."""

import re

from cfprob.evaluation.items import Kind

# An answer is a few words. Reading no more than this keeps every pattern quick on hostile text.
LONGEST_ANSWER = 300
# A reply with no marker is read as the answer itself only if it is this short.
LONGEST_BARE_ANSWER = 40
# A span such as "3 to 7" is spelled out up to this length. No program has more outputs.
LONGEST_SPAN = 1000

_MARKER = re.compile(
    r"\banswer[*_]{0,2} ?(?::|=|(?P<prose>is)\b:?)[*_ \t]{0,9}\n{0,2}(?P<line>[^\n]{0,300}?)(?=\banswer ?:|\n|$)"
    r"|\\boxed\{(?P<box>(?:[^{}]|\{[^{}]{0,99}\}){0,300})\}"
    r"|<answer>(?P<tag>[^<]{0,300})</answer>"
    r'|"answer" ?: ?(?P<json>"[^"\n]{0,300}"|\[[^\]]{0,300}\]|[^,}\n]{1,40})',
    re.IGNORECASE,
)
_NUMBER = r"(?<![\w.])-?(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d{1,2})?(?: ?/ ?\d+(?:\.\d+)?)?(?: ?%)?"
_RANGE = re.compile(
    rf"[\[(] ?({_NUMBER}) ?[,;] ?({_NUMBER}) ?[\])]|({_NUMBER}) ?(?:to|and|–|- ?|(?:<=?|≤)[^<≤]+(?:<=?|≤)) ?({_NUMBER})"
)
_ABSTENTION = re.compile(
    r"(?:not|non|un)[ _-]?(?:point[ -])?(?:identifi|determin)|underdetermined|indeterminate|abstain|unknown"
    r"|can(?:not|'t|’t| not) (?:be )?(?:determine|identif|know|tell|say)|(?:not enough|insufficient) information"
    r"|do(?: not|n't|n’t) know|(?:no way|impossible) to (?:tell|know|say|determine)"
)
_VERDICT = re.compile(
    r"\W*(yes|true|1|no|false|0)(?![\w/]|\.\d| (?:or|way|idea|information)\b|(?:,| and) (?:yes|no)\W*$)"
)
# The facts of the case, as in "0.35 given x = 1 and z = 0". Their numbers are no part of the answer.
_FACT = r"[a-z]\w* ?(?:=|is|was|were) ?-?\d+(?![\d/%]|\.\d)"
_CONDITION = re.compile(rf"\b(?:given|since|because|when|where|if|for)(?: that)? {_FACT}(?:(?:,| and| or) {_FACT})*")
_SPAN = re.compile(r"(?<![\w.])(-?\d{1,9})(?: ?\.\.\.? ?| to | through |[-–])(-?\d{1,9})(?![\w]|\.\d)")

Found = tuple[str, tuple[float, ...]]
"""The form of an answer (`point`, `bounds`, `values` or `abstention`) and its numbers."""


def answer_in(text: str, kind: Kind) -> Found | None:
    """The last answer that the text marks as one, or `None` if there is none that can be read.

    >>> answer_in("Step 1... so 7 of 20.\\n**ANSWER:** 35%", "probability")
    ('point', (0.35,))
    """
    marked = [match for match in _MARKER.finditer(text) if match[match.lastindex or 0].strip()]
    for match in reversed(marked):
        # "I hope this answer is helpful" does not take back the answer before it.
        if (found := _read_answer(match[match.lastindex or 0], kind)) or not match["prose"]:
            return found
    if marked:
        return None
    bare = text.strip()
    if kind == "yes_no" and (verdict := re.match(r"\W{0,3}(yes|no)\W{0,2}(?:[,.!\n]|$)", bare, re.IGNORECASE)):
        return _read_answer(verdict[1], kind)
    return _read_answer(bare, kind) if len(bare) <= LONGEST_BARE_ANSWER else None


def _read_answer(answer: str, kind: Kind) -> Found | None:
    answer = re.sub(r"\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\}", r"\1/\2", answer[:LONGEST_ANSWER].casefold())
    answer = " ".join(re.sub(r"\\[a-z]+|[\\*`${}]", " ", answer).replace("−", "-").split())
    answer = answer.replace(" percent", "%").strip('"')
    abstains = bool(_ABSTENTION.search(answer))
    if kind == "yes_no":
        found = _verdict(answer)
    elif kind == "probability":
        found = _probability(_CONDITION.sub("", answer), abstains)
    else:
        found = _whole_numbers(answer, kind)
    return found or (("abstention", ()) if abstains else None)


def _verdict(answer: str) -> Found | None:
    first = _VERDICT.match(answer)
    return ("values", (int(first[1] in ("yes", "true", "1")),)) if first else None


def _result(answer: str) -> str:
    """Without a remark in brackets after it, or the working before it."""
    return re.split(r"[=≈]", re.sub(r"(?<=[\d%\]]) \([^()]*\)\.?$", "", answer))[-1]


def _probability(answer: str, abstains: bool) -> Found | None:
    if span := _RANGE.search(answer if re.search("[<≤].+[<≤]", answer) else _result(answer)):
        # A number beside the bounds is a guess, and counts as one. A confidence level is not.
        rest = re.sub(r"\d+ ?% (?:ci\b|conf|cred|interval)", "", span.string.replace(span[0], " ", 1))
        if len(guesses := [number for number in re.findall(_NUMBER, rest) if number not in ("0", "1")]) == 1:
            return "point", (_value(guesses[0]),)
        low, high = (end for end in span.groups() if end is not None)
        shares_sign = high.endswith("%") and not low.endswith("%") and _value(low) > _value(high)  # As in 10-50%.
        return "bounds", (_value(low + "%" * shares_sign), _value(high))
    numbers = re.findall(_NUMBER, _result(answer))
    # Beside an abstention, a bare 0 or 1 is a variable's value. Any other number is a guess, and counts as one.
    if len(numbers) != 1 or (abstains and numbers[0] in ("0", "1")):
        return None
    value = _value(numbers[0])
    above = re.search("at least|more than|greater than|higher than|above|[>≥]", answer)
    if above or re.search("at most|less than|lower than|below|[<≤]", answer):
        denied = re.search(r"\bnot? (?:\w+ than|above|below)", answer)
        return "bounds", (value, 1.0) if bool(above) != bool(denied) else (0.0, value)
    return None if re.search(r"\bnot [\d.]", answer) else ("point", (value,))


def _whole_numbers(answer: str, kind: Kind) -> Found | None:
    if kind == "number":
        result = re.sub(r"(?<=\d),(?=\d{3}\b)", "", _result(_CONDITION.sub("", answer)))
    else:
        result = _SPAN.sub(_spelled_out, _CONDITION.sub("", re.sub(r"\by ?=", "", answer)))
    numbers = tuple(_value(number) for number in re.findall(_NUMBER, result))
    return ("values", numbers) if numbers and (kind == "set" or len(numbers) == 1) else None


def _spelled_out(span: re.Match[str]) -> str:
    values = range(int(span[1]), int(span[2]) + 1)
    return ", ".join(map(str, values)) if 0 < len(values) <= LONGEST_SPAN else span[0]


def _value(number: str) -> float:
    digits, scale = re.subn(" ?%", "", number)
    numerator, _, denominator = digits.partition("/")
    divisor = float(denominator or 1) * 100**scale
    return float(numerator) / divisor if divisor else float("nan")
