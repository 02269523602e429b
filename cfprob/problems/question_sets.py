"""Files of questions, one JSON object to a line: solving each, and scoring against any labels."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfprob.errors import CfprobError, DataError, ImpossibleEvidence, MissingExtra, QueryError, TooLarge
from cfprob.files.reading import FilePath, check_size, naming_file
from cfprob.problems.endpoint import Endpoint
from cfprob.problems.problem import Problem, verdict
from cfprob.problems.programs.calls import frozen
from cfprob.problems.programs.hidden import literal
from cfprob.problems.programs.outcomes import ProgramAnswer, in_order
from cfprob.problems.programs.problem import ProgramProblem
from cfprob.problems.programs.prompt import has_code
from cfprob.problems.programs.reading import build_problem
from cfprob.problems.set_scores import exact_match, set_f1
from cfprob.problems.stories import CyclicStory, read_story
from cfprob.progress import track

if TYPE_CHECKING:
    from cfprob.answer import Answer

__all__ = ["Result", "Scores", "read_question", "short_answer", "solve_file"]

LARGEST_FILE = 256 * 2**20
# The fields of CounterBench, CLadder and Executable Counterfactuals, and the obvious ones.
STORY_FIELDS = ("background", "story", "text", "given_info", "prompt", "question")
LABEL_FIELDS = ("answer", "ground_truth", "label")
TYPE_FIELDS = ("type", "meta_template", "query_type")
ID_FIELDS = ("id", "question_id", "idx")
# 'Invalid' is a text that was read and has no answer, being cyclic or having impossible observations.
OUTCOMES = ("right", "wrong", "undetermined", "unreadable", "invalid")
_UTF_16_MARKS = ("\udcff\udcfe", "\udcfe\udcff")
_NOT_UTF_8 = "this is not UTF-8 text; save it with the UTF-8 encoding"


def read_question(
    text: str, hidden: Mapping[str, Any], llm: Endpoint | None = None, spare_ranges: bool = False
) -> Problem | ProgramProblem:
    """A program if the text defines a function, and otherwise a story."""
    if has_code(text):
        return build_problem(text, hidden, spare_ranges=spare_ranges)
    if hidden and not spare_ranges:
        raise QueryError("hidden inputs belong to a program, and this text defines no function")
    return read_story(text, llm)


def short_answer(answer: Answer) -> Any:
    """A program's outputs, a story's `yes`, `no` or `undetermined`, or else the point or the bounds."""
    if isinstance(answer, ProgramAnswer):
        return in_order(answer.values or ())
    return verdict(answer) or (answer.point if answer.point is not None else list(answer.bounds))


@dataclass(frozen=True)
class Result:
    """What came of one line. `outcome` is one of `OUTCOMES`, or `answered` for a line with no label."""

    line: int
    outcome: str
    id: Any = None
    type: str | None = None
    answer: Any = None
    label: Any = None
    f1: float | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    assumption_laden: bool | None = None

    def to_json(self) -> str:
        record = {name: value for name, value in vars(self).items() if value is not None and value != ()}
        return json.dumps(record, default=repr)


def solve_file(path: FilePath, hidden: Mapping[str, Any], llm: Endpoint | None = None) -> Iterator[Result]:
    with naming_file(path):
        check_size(path, LARGEST_FILE)
        # Bytes that are not UTF-8 are kept, so that they fail their own line and no other.
        text = Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if not lines:
        raise DataError(f"{path}: the file has no questions")
    if text.startswith(_UTF_16_MARKS):
        raise DataError(f"{path}: {_NOT_UTF_8}")
    if lines[0][1].strip() in ("[", "{") or lines[0][1].lstrip().startswith("[{"):
        raise DataError(f"{path}: this is one JSON document; put one question's object on each line")
    for number, line in track(lines, "Solving"):
        yield _solve_line(number, line, hidden, llm)


def _solve_line(number: int, line: str, hidden: Mapping[str, Any], llm: Endpoint | None) -> Result:
    known: dict[str, Any] = {"line": number}
    try:
        item = _item(line)
        kind = _first(item, TYPE_FIELDS) or _first(item.get("meta"), TYPE_FIELDS)
        known |= {"id": _first(item, ID_FIELDS), "type": kind and str(kind), "label": _first(item, LABEL_FIELDS)}
        text = _text(item)
        if has_code(text) and known["label"] is not None:
            known["f1"] = 0.0
        answer = read_question(text, hidden, llm, spare_ranges=True).solve()
        known |= _judged(answer, known["label"])
    except MissingExtra:
        raise
    except (ImpossibleEvidence, CyclicStory) as error:
        return Result(**known, outcome="invalid", error=str(error))
    except CfprobError as error:
        return Result(
            **known, outcome="undetermined" if isinstance(error, TooLarge) else "unreadable", error=str(error)
        )
    laden = answer.assumption_laden or None
    return Result(**known, answer=short_answer(answer), warnings=answer.warnings, assumption_laden=laden)


def _item(line: str) -> dict[str, Any]:
    try:
        # pandas writes a missing label as NaN.
        item = json.loads(line.encode().decode(), parse_constant=lambda _: None)
    except UnicodeEncodeError:
        raise DataError(_NOT_UTF_8) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"the line is not JSON: {error}") from None
    return item if isinstance(item, dict) else {"text": item}


def _first(item: Any, names: Iterable[str]) -> Any:
    return (
        next((item[name] for name in names if item.get(name) not in (None, "")), None)
        if isinstance(item, dict)
        else None
    )


def _text(item: dict[str, Any]) -> str:
    parts = [item[name] for name in STORY_FIELDS if isinstance(item.get(name), str) and item[name].strip()]
    if not parts:
        raise DataError(f"the line has no text in any of the fields {', '.join(STORY_FIELDS)}")
    # A `prompt` often repeats the other fields.
    return "\n\n".join(
        part for part in dict.fromkeys(parts) if not any(part != other and part in other for other in parts)
    )


def _judged(answer: Answer, label: Any) -> dict[str, Any]:
    if isinstance(answer, ProgramAnswer):
        if label is None:
            return {"outcome": "undetermined" if answer.unfinished else "answered"}
        expected, given = _label_set(label), answer.values or ()
        outcome = "undetermined" if answer.unfinished else "right" if exact_match(given, expected) else "wrong"
        return {"outcome": outcome, "f1": set_f1(given, expected)}
    said = verdict(answer)
    if said == "undetermined" or (said is None and label is not None):
        return {"outcome": "undetermined"}
    if label is None:
        return {"outcome": "answered"}
    word = str(label).strip(" .").lower()
    if word not in ("yes", "true", "1", "1.0", "no", "false", "0", "0.0"):
        raise DataError(f"the label {label!r} is neither yes nor no")
    return {"outcome": "right" if (said == "yes") == (word in ("yes", "true", "1", "1.0")) else "wrong"}


def _label_set(label: Any) -> set[Any]:
    """From a list, one value, or text such as `1, 2`, `<answer>1, 2</answer>` or `\\boxed{1, 2}`."""
    if isinstance(label, str):
        try:
            label = literal(re.sub(r"</?answer>|(?:y\s*=\s*)?\\boxed", "", label))
        except ValueError:
            return {label}
    return set(map(frozen, label)) if isinstance(label, list | tuple | set) else {frozen(label)}


@dataclass
class Scores:
    """Outcomes by type. Accuracy is the share of lines that are right, which for sets is exact match."""

    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    f1: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    has_labels: bool = False

    def add(self, result: Result) -> None:
        self.has_labels |= result.label is not None
        self.outcomes[result.type or "(no type)"][result.outcome] += 1
        if result.f1 is not None:
            self.f1[result.type or "(no type)"].append(result.f1)

    def __str__(self) -> str:
        total: Counter[str] = sum(self.outcomes.values(), Counter())
        shown = [*(OUTCOMES if self.has_labels else OUTCOMES[2:]), *["answered"] * ("answered" in total)]
        measures = ["exact match", "F1"] if self.f1 else ["accuracy"] if self.has_labels else []
        groups = [(kind, counts, self.f1.get(kind, [])) for kind, counts in sorted(self.outcomes.items())]
        everything = ("all", total, [score for scores in self.f1.values() for score in scores])
        rows = [["type", "items", *shown, *measures]]
        for kind, counts, f1 in [*(groups if list(self.outcomes) != ["(no type)"] else []), everything]:
            scored = counts.total() - counts["answered"]
            figures = [f"{counts['right'] / scored:.1%}" if scored else "-", f"{sum(f1) / len(f1):.3f}" if f1 else "-"]
            name = kind if kind.isprintable() else repr(kind)
            rows.append(
                [name, str(counts.total()), *(str(counts[outcome]) for outcome in shown), *figures[: len(measures)]]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                [row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
            )
            for row in rows
        )
