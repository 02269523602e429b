"""How an answer widens as one assumption is relaxed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any

from cfprob.answer import Answer
from cfprob.display.wording import interval_text, number_text
from cfprob.errors import ImpossibleEvidence, ModelError, ModelRefuted, QueryError
from cfprob.files.datasets import read_datasets
from cfprob.gate import ask, prepare
from cfprob.language.parsing import parse_model
from cfprob.language.printing import expression_text
from cfprob.language.trees import AssumeLine, Constant, Expression, Operation, Term, all_of, conjuncts, walk
from cfprob.model.scm import SCM
from cfprob.progress import track

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Sensitivity", "sensitivity"]

PLACEHOLDER = "{amount}"
DEFAULT_AMOUNTS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0)
# Halving the step between two amounts this often places the tipping point to a millionth of it.
HALVINGS = 20
# A bound this near the threshold has reached it, for all that a solver can tell.
SOLVER_ROUNDING = 1e-9


@dataclass(frozen=True)
class Sensitivity:
    """Bounds on a query for each amount by which an assumption may fail.

    Attributes:
        query: The query, with shorthands expanded.
        relaxation: What is assumed, in terms of `{amount}`.
        amounts: In increasing order. The next three have an entry for each.
        lower: The lower bound; NaN where the data refute the assumption.
        upper: The upper bound, likewise.
        sharp: Whether the bounds are proven tightest.
        threshold: The value whose side the answer is on; 0 for its sign.
        tipping_point: The least amount at which the bounds reach the threshold, or `None` if they never do.
    """

    query: str
    relaxation: str
    amounts: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    sharp: tuple[bool, ...]
    threshold: float
    tipping_point: float | None

    def plot(self, ax: Axes | None = None) -> Axes:
        """The band between the bounds, with the tipping point marked."""
        from cfprob.display.sensitivity_plot import plot_sensitivity

        return plot_sensitivity(vars(self), ax)

    def __str__(self) -> str:
        lines = [self.query, f"assuming {self.relaxation}", "", "  amount    bounds"]
        for amount, low, high, sharp in zip(self.amounts, self.lower, self.upper, self.sharp, strict=True):
            found = (
                "refuted" if math.isnan(low) else interval_text((low, high)) + " (not proven tightest)" * (not sharp)
            )
            lines.append(f"  {number_text(amount):<10}{found}")
        side = "The sign" if self.threshold == 0 else f"The side of {number_text(self.threshold)}"
        if self.tipping_point is None:
            return "\n".join([*lines, "", f"{side} holds at every amount tried."])
        return "\n".join([*lines, "", f"{side} is lost at {number_text(self.tipping_point)}."])


def sensitivity(
    model: SCM,
    query: str,
    assumption: str | None = None,
    data: Any = None,
    *,
    amounts: Iterable[float] | None = None,
    threshold: float = 0.0,
    **options: Any,
) -> Sensitivity:
    """Bound a query as an assumption is relaxed, and find where the sign of the answer is lost.

    Args:
        model: What is known. If it holds the assumption, that line is the one relaxed.
        query: A question in the query language.
        assumption: A claim about every case, such as `x[z=1] >= x[z=0]`; the amount is then the share of cases that
            may break it. Or any `assume` line that holds `{amount}` and gets weaker as that grows. By default, the
            model's one claim about every case.
        data: Tables, as `ask` takes them.
        amounts: The amounts to try; by default twelve from 0 to 1.
        threshold: The value to compare the bounds with.
        **options: Passed to `ask`.

    Example:
        >>> model = SCM.parse("x ~ Bernoulli(0.5)\\ny ~ Bernoulli(0.6 if x else 0.4)")
        >>> found = sensitivity(model, "P(y[x=1]=1, y[x=0]=0)", "y[x=1] >= y[x=0]", amounts=[0, 0.1])
        >>> tuple(round(end, 6) for end in found.upper)
        (0.2, 0.3)
    """
    tried = _checked(DEFAULT_AMOUNTS if amounts is None else amounts, threshold)
    datasets = read_datasets(data, model) if isinstance(model, SCM) else None
    question = prepare(model, query, datasets, options.get("evidence"))
    relaxation = _Relaxation.of(question.model, assumption)

    @cache
    def answer_at(amount: float) -> Answer | ModelRefuted | ImpossibleEvidence:
        try:
            return ask(relaxation.model_at(amount), query, datasets, **options)
        except (ModelRefuted, ImpossibleEvidence) as error:
            return error

    def is_lost(amount: float) -> bool:
        found = answer_at(amount)
        return (
            isinstance(found, Answer)
            and found.bounds[0] - SOLVER_ROUNDING <= threshold <= found.bounds[1] + SOLVER_ROUNDING
        )

    answers = [answer_at(amount) for amount in track(tried, "Relaxing the assumption")]
    if not isinstance(last := answers[-1], Answer) and not any(isinstance(answer, Answer) for answer in answers):
        raise last
    first_lost = next((position for position, amount in enumerate(tried) if is_lost(amount)), None)
    tipping_point = None if first_lost is None else tried[first_lost]
    if first_lost:
        held, tipping_point = tried[first_lost - 1 : first_lost + 1]
        for _ in range(HALVINGS):
            middle = (held + tipping_point) / 2
            held, tipping_point = (held, middle) if is_lost(middle) else (middle, tipping_point)
    lower, upper = zip(*(a.bounds if isinstance(a, Answer) else (math.nan,) * 2 for a in answers), strict=True)
    sharp = tuple(not isinstance(answer, Answer) or answer.sharp for answer in answers)
    return Sensitivity(question.text, relaxation.text, tried, lower, upper, sharp, float(threshold), tipping_point)


def _checked(amounts: Iterable[float], threshold: float) -> tuple[float, ...]:
    listed = list(amounts) if isinstance(amounts, Iterable) else []
    if not listed or not all(isinstance(amount, Real) and math.isfinite(amount) for amount in (*listed, threshold)):
        raise QueryError("amounts is a list of numbers, as in amounts=[0, 0.05, 0.1], and threshold is a number")
    return tuple(sorted(set(map(float, listed))))


@dataclass(frozen=True)
class _Relaxation:
    """`model` is without the assumption. `claim` is `None` where the user's own `text` says how it is relaxed."""

    model: SCM
    text: str
    claim: Expression | None = None

    @staticmethod
    def of(model: SCM, assumption: str | None) -> _Relaxation:
        if assumption is None:
            lines = [line for line in model.outline.assumptions if not _is_about_population(line.claim)]
            if len(lines) != 1:
                raise QueryError(
                    f"the model has {len(lines)} assumptions about every case; say which to relax, "
                    "as in assumption='x[z=1] >= x[z=0]'"
                )
            claim = lines[0].claim
        elif not isinstance(assumption, str):
            raise QueryError("assumption is text, such as 'x[z=1] >= x[z=0]'; pass tables as data=")
        elif PLACEHOLDER in assumption:
            return _Relaxation(model, assumption.strip().removeprefix("assume "))
        else:
            claim = _claim_of(assumption)
        relaxed = _meanings(model, claim)
        kept = []
        for line in model.statements:
            if not isinstance(line, AssumeLine) or _is_about_population(line.claim):
                kept.append(line)
            elif rest := [part for part in conjuncts(line.claim) if not _meanings(model, part) <= relaxed]:
                kept.append(replace(line, claim=all_of(rest)))
        return _Relaxation(model.changed(statements=kept), f"P(not ({expression_text(claim)})) <= {PLACEHOLDER}", claim)

    def model_at(self, amount: float) -> SCM:
        if self.claim is None:
            return self.model.extend(f"assume {self.text.replace(PLACEHOLDER, f'({amount!r})')}")
        if not 0 <= amount <= 1:
            raise QueryError(f"an amount is a share of the cases, between 0 and 1, not {amount:g}")
        limited = Operation("<=", (Term("P", Operation("not", (self.claim,))), Constant(amount)))
        return self.model.changed(statements=(*self.model.statements, AssumeLine(limited if amount else self.claim)))


def _is_about_population(claim: Expression) -> bool:
    return any(isinstance(node, Term) for node in walk(claim))


def _claim_of(assumption: str) -> Expression:
    lines = parse_model(f"assume {assumption.strip().removeprefix('assume ')}")
    claims = [line.claim for line in lines if isinstance(line, AssumeLine) and not _is_about_population(line.claim)]
    if len(claims) != len(lines):
        raise ModelError(
            f"only a claim about every case has a share that breaks it; write {PLACEHOLDER} where the amount goes, "
            f"as in 'P(x=1) <= 0.3 + {PLACEHOLDER}'"
        )
    return all_of(claims)


def _meanings(model: SCM, claim: Expression) -> set[Expression]:
    """The claim's bound parts, with each comparison turned one way, so that two spellings of it are equal."""
    plain = [line for line in model.statements if not isinstance(line, AssumeLine)]
    parts = set[Expression]()
    for found in model.changed(statements=(*plain, AssumeLine(claim))).assumptions:
        match found.claim:
            case Operation(">=" | ">" as sign, operands):
                parts.add(Operation(sign.replace(">", "<"), operands[::-1]))
            case other:
                parts.add(other)
    return parts
