"""A solver's reply, from whatever the solver returned."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any

from cfprob.answer import Answer
from cfprob.evaluation.items import Kind
from cfprob.evaluation.reply_text import Found, answer_in

FAILURES = ("error", "timeout", "missing")
TEXT_FIELDS = ("text", "reply", "response", "completion", "output")
ANSWER_FIELDS = ("answer", "point", "bounds", "lower", "upper", "values", "status", "failure", "error", *TEXT_FIELDS)
JUDGED_ASPECTS = ("planning", "execution")


@dataclass(frozen=True)
class Reply:
    """`form` is `point`, `bounds`, `values`, `abstention`, `unparsed` or one of `FAILURES`, whose `text` says why."""

    form: str
    numbers: tuple[float, ...] = ()
    text: str = ""
    measures: Mapping[str, int] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The record from which `as_reply` makes this reply again."""
        answer: dict[str, Any] = {}
        if self.form in FAILURES:
            answer = {"failure": self.form}
        elif self.form == "abstention":
            answer = {"status": "not_identified"}
        elif self.numbers:
            answer = {self.form: self.numbers[0] if self.form == "point" else list(self.numbers)}
        return {**answer, **({"text": self.text} if self.text else {}), **self.measures}

    def __str__(self) -> str:
        numbers = ", ".join(f"{round(number, 4):.12g}" for number in self.numbers)
        return f"[{numbers}]" if self.form == "bounds" else numbers or self.form


def as_reply(result: object, kind: Kind) -> Reply:
    """Read a number, a pair of bounds, a set, yes or no, `None` for an abstention, text, a record or an `Answer`."""
    if isinstance(result, Answer):
        values = None if kind == "probability" else result.values
        result = {"status": result.status, "point": result.point, "bounds": result.bounds, "values": values}
    if isinstance(result, Mapping):
        return _from_record(result, kind)
    if isinstance(result, str):
        return _checked(answer_in(result, kind), kind, result)
    if result is None:
        return Reply("abstention")
    reply = _checked(_from_numbers(result, kind), kind)
    return replace(reply, text=f"unreadable: {reprlib.repr(result)}") if reply.form == "unparsed" else reply


def _from_numbers(result: Any, kind: Kind) -> Found | None:
    plain = result.tolist() if hasattr(result, "tolist") else result
    entries = list(plain) if isinstance(plain, Iterable) and not isinstance(plain, bytes) else [plain]
    if not all(isinstance(entry, Real | Decimal) for entry in entries):
        return None
    try:
        numbers = tuple(map(float, entries))
    except OverflowError:
        return None
    if kind != "probability":
        return "values", numbers
    return {1: ("point", numbers), 2: ("bounds", numbers)}.get(len(numbers))


def _from_record(record: Mapping[Any, Any], kind: Kind) -> Reply:
    text = next((record[name] for name in TEXT_FIELDS if isinstance(record.get(name), str)), "")
    if record.get("failure") in FAILURES or record.get("error"):
        failure = record["failure"] if record.get("failure") in FAILURES else "error"
        return Reply(failure, text=str(record.get("error") or text))
    ends = [record["lower"], record["upper"]] if {"lower", "upper"} <= record.keys() else None
    order = ("answer", "point", "bounds") if kind == "probability" else ("answer", "values", "point")
    stated = [value for value in (*(record.get(name) for name in order), ends) if value is not None]
    status, is_null = record.get("status"), record.get("answer", "") is None and not text
    if stated and not isinstance(stated[0], Mapping):
        reply = as_reply(stated[0], kind)
    elif status == "not_identified" or (status == "bounded" and kind != "probability") or is_null:
        reply = Reply("abstention")
    else:
        reply = as_reply(text, kind) if text else Reply("unparsed", text="unreadable: a record with no answer")
    measures = {name: record[name] for name in (*JUDGED_ASPECTS, "tool_calls") if type(record.get(name)) is int}
    return replace(reply, text=text or reply.text, measures=measures)


def _checked(found: Found | None, kind: Kind, text: str = "") -> Reply:
    form, numbers = found or ("unparsed", ())
    readable = all(map(math.isfinite, numbers))
    if form == "bounds":
        readable &= numbers[0] <= numbers[1]
    if form == "values" and readable:
        numbers = tuple(sorted(set(numbers)))
        if kind == "yes_no" and numbers == (0, 1):
            return Reply("abstention", text=text)
        readable = bool(numbers) and (kind != "yes_no" or numbers in ((0,), (1,)))
    return Reply(form, numbers, text) if readable else Reply("unparsed", text=text)
