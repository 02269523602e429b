"""Models with known equations, for judging fitted counterfactuals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Truth:
    """Each equation takes the variable's standard normal noise and then its parents."""

    equations: Mapping[str, tuple[tuple[str, ...], Callable[..., np.ndarray]]]
    set_in_turn: tuple[str, ...]

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(parent, name) for name, (parents, _) in self.equations.items() for parent in parents]

    @property
    def graph_text(self) -> str:
        return "\n".join(f"{cause} -> {effect}" for cause, effect in self.edges)

    def noise(self, rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {name: rng.standard_normal(rows) for name in self.equations}

    def run(self, noise: Mapping[str, np.ndarray], forced: Mapping[str, float] | None = None) -> pd.DataFrame:
        values = {}
        for name, (parents, equation) in self.equations.items():
            natural = equation(noise[name], *(values[parent] for parent in parents))
            values[name] = np.full_like(natural, forced[name]) if name in (forced or {}) else natural
        return pd.DataFrame(values)

    def effects_of(self, cause: str) -> list[str]:
        return [name for name in self.equations if self._below(name, cause)]

    def _below(self, name: str, cause: str) -> bool:
        return any(parent == cause or self._below(parent, cause) for parent in self.equations[name][0])


def _ten_variables(equation: Callable[..., np.ndarray], first: Callable[..., np.ndarray] | None = None) -> Truth:
    pairs = [(0, 1), (1, 2), (2, 3), (1, 4), (3, 5), (4, 6), (5, 7), (6, 8)]
    equations = {"x0": ((), lambda u: u), "x1": (("x0",), first or (lambda u, a: equation(u, a, a)))}
    equations.update({f"x{index}": ((f"x{a}", f"x{b}"), equation) for index, (a, b) in enumerate(pairs, start=2)})
    return Truth(equations, ("x1",))


def _mean(a, b):
    return 1.5 * np.tanh(a) + np.sin(1.5 * b)


def _monotone(u, a, b):
    w = expit(2 * b)
    return _mean(a, b) + w * (np.exp(0.6 * u) - 1) + 0.6 * (1 - w) * np.tanh(1.5 * u) + 0.05 * u


TEN_VARIABLES = {
    "linear": _ten_variables(lambda u, a, b: 0.8 * a - 0.5 * b + 0.5 * u, lambda u, a: 0.8 * a + 0.5 * u),
    "additive": _ten_variables(lambda u, a, b: _mean(a, b) + 0.5 * u),
    "scaled": _ten_variables(lambda u, a, b: _mean(a, b) + (0.1 + 0.9 * expit(2 * b)) * u),
    "monotone": _ten_variables(_monotone),
}

# The same graph with other equations, which guard against a method that suits only those above.
OTHER_EQUATIONS = {
    "interacting": _ten_variables(lambda u, a, b: 2 * np.tanh(a * b / 2 + a / 2) - 0.4 * b + 0.5 * u),
    "kinked": _ten_variables(lambda u, a, b: np.abs(a) - 1 + np.clip(1.5 * b, -1, 1) + 0.4 * np.sinh(0.9 * u)),
    "jointly scaled": _ten_variables(
        lambda u, a, b: np.cos(a) + np.arctan(2 * b) + (0.2 + 0.6 * np.exp(-((a - b) ** 2) / 2)) * u
    ),
    "squashed": _ten_variables(lambda u, a, b: 2.5 * np.tanh(0.6 * a - 0.5 * np.sin(2 * b) + 0.5 * u)),
}

_ROOT = ((), lambda u: u)

# Javaloy, Sanchez-Martin and Valera, Causal normalizing flows, 2023.
JAVALOY = {
    "triangle": Truth(
        {
            "x1": _ROOT,
            "x2": (("x1",), lambda u, a: 2 * a**2 + u),
            "x3": (("x1", "x2"), lambda u, a, b: 20 * expit(b**2 - a) + u),
        },
        ("x1", "x2"),
    ),
    "collider": Truth(
        {"x1": _ROOT, "x2": ((), lambda u: 2 - u), "x3": (("x1", "x2"), lambda u, a, b: b / 4 - a / 2 + u / 2)},
        ("x2",),
    ),
    "chain": Truth(
        {
            "x1": _ROOT,
            "x2": (("x1",), lambda u, a: np.exp(a / 2) + u / 4),
            "x3": (("x2",), lambda u, a: (a - 5) ** 3 / 15 + u),
        },
        ("x1", "x2"),
    ),
    "Simpson": Truth(
        {
            "x1": _ROOT,
            "x2": (("x1",), lambda u, a: np.logaddexp(0, 1 - a) + 0.15**0.5 * u),
            "x3": (("x1", "x2"), lambda u, a, b: np.tanh(2 * b) + 1.5 * a - 1 + np.tanh(u)),
            "x4": (("x3",), lambda u, a: (a - 4) / 5 + 3 + u / 10**0.5),
        },
        ("x1", "x2", "x3"),
    ),
    "Simpson, product": Truth(
        {
            "x1": _ROOT,
            "x2": (("x1",), lambda u, a: 2 * np.tanh(2 * a) + u / 10**0.5),
            "x3": (("x1", "x2"), lambda u, a, b: a * b / 2 + u / 2**0.5),
            "x4": (("x1",), lambda u, a: np.tanh(1.5 * a) + 0.3**0.5 * u),
        },
        ("x1", "x2", "x3"),
    ),
}
