"""Answers and derivations for a terminal."""

import math
import re
import textwrap

from cfprob.display.wording import STATUS_NAMES, Record, details, headline, meaning, number_text

__all__ = ["answer_text", "derivation_text"]

LINE_WIDTH = 100
RULER_CELLS = 51  # Odd, so that the middle of the range has a cell of its own.
STAGES = {
    "extract": "the model, the evidence and the question",
    "abduce": "what the evidence says about this case",
    "act": "make the change",
    "predict": "work out what follows",
    "check": "confirm the result",
}
# A label from a file could otherwise move the cursor or recolour the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def answer_text(record: Record) -> str:
    """The query, its status and value, a ruler that places the bounds in their range, and the details."""
    lines = [record["query"], "", f"  {_verdict(record)}", *_wrapped(meaning(record), "  ")]
    if ruler := _ruler(record):
        lines += ["", f"  {ruler}"]
    lines.append("")
    rows = details(record)
    width = max(len(label) for label, _ in rows) + 2
    for label, items in rows:
        bullet = "- " if len(items) > 1 else ""
        for position, item in enumerate(items):
            lines += _wrapped(item, f"  {label if position == 0 else '':<{width}}{bullet}")
    return _printable(lines)


def derivation_text(record: Record) -> str:
    """The numbered steps that led to the answer, and then the answer."""
    lines = [record["query"]]
    for number, step in enumerate(record["steps"], start=1):
        lines += ["", f"{number}. {step['stage'].capitalize()}: {STAGES[step['stage']]}"]
        lines += [textwrap.indent(line, "   ") for line in step["lines"]]
    lines += ["", _verdict(record), *_wrapped(meaning(record), "")]
    for warning in record["warnings"]:
        lines += _wrapped(warning, "Warning: ")
    return _printable(lines)


def _verdict(record: Record) -> str:
    return f"{STATUS_NAMES[record['status']].upper()}: {headline(record)}"


def _wrapped(text: str, lead: str) -> list[str]:
    return textwrap.wrap(
        text,
        LINE_WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _ruler(record: Record) -> str | None:
    low, high = record["range"]
    if not 0 < high - low < math.inf:
        return None
    first, last = (
        round((min(max(end, low), high) - low) / (high - low) * (RULER_CELLS - 1)) for end in record["bounds"]
    )
    mark = "o" if record["status"] == "identified" else "#" * (last - first + 1)
    return f"{number_text(low)} |{'.' * first}{mark}{'.' * (RULER_CELLS - 1 - last)}| {number_text(high)}"


def _printable(lines: list[str]) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], "\n".join(lines))
