"""A function's own `random` calls, turned into hidden inputs with a law."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Set
from typing import Any

from cfprob.errors import ModelError
from cfprob.problems.programs.hidden import Hidden

__all__ = ["DRAW_PREFIX", "lift_draws"]

_REPEATING = (
    ast.For,
    ast.While,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
    ast.Lambda,
    ast.FunctionDef,
)
MOST_BITS = 64
DRAW_PREFIX = "_cf_draw_"


def _random_names(module: ast.Module) -> dict[str, str]:
    """The names that lead to `random`, each with its function there, or "" for the module or a generator."""
    names = {"random": ""}
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            names.update({alias.asname or alias.name: "" for alias in node.names if alias.name == "random"})
        elif isinstance(node, ast.ImportFrom) and node.module == "random":
            names.update({alias.asname or alias.name: alias.name for alias in node.names})
    for node in ast.walk(module):
        if isinstance(node, ast.Assign) and _called(node.value, names) == "Random":
            names.update({target.id: "" for target in node.targets if isinstance(target, ast.Name)})
    return names


def _called(node: ast.AST, names: dict[str, str]) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=method)) if names.get(owner) == "":
            return method
        case ast.Call(func=ast.Attribute(value=ast.Call() as maker, attr=method)) if _called(maker, names) == "Random":
            return method
        case ast.Call(func=ast.Name(id=name)):
            return names.get(name) or None
    return None


def lift_draws(module: ast.Module, function: ast.FunctionDef, known: Set[str]) -> dict[str, Hidden | str]:
    """Make each draw a parameter of `function`, in place. The parameter of the draw `r` is `_cf_draw_r`.

    Args:
        module: The source, which holds `function`.
        function: The function that is asked about.
        known: The parameters that have a value or a range. A generator seeded from these alone is not random.

    Returns:
        Each draw by name, with its law, or with its text if the law cannot be read from it.
    """
    names = _random_names(module)
    calls = [(node, method) for node in ast.walk(module) if (method := _called(node, names))]
    if _is_seeded_by_inputs(function, calls, known):
        return {}
    lifter = _Lifter(
        names, _constants(module), {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    )
    recursive = any(isinstance(node, ast.Name) and node.id == function.name for node in ast.walk(function))
    for index, statement in enumerate(module.body):
        if statement is function and not recursive:
            function.body = [lifter.visit(inner) for inner in function.body]
        else:
            module.body[index] = lifter.repeated(statement)
    for name in lifter.draws:
        function.args.kwonlyargs.append(ast.arg(DRAW_PREFIX + name))
        function.args.kw_defaults.append(None)
    return lifter.draws


def _is_seeded_by_inputs(function: ast.FunctionDef, calls: list[tuple[Any, str]], known: Set[str]) -> bool:
    seedings = [call for call, method in calls if method in ("seed", "Random")]
    unconditional = {id(getattr(statement, "value", None)) for statement in function.body}
    for seeding in seedings:
        used = {node.id for argument in seeding.args for node in ast.walk(argument) if isinstance(node, ast.Name)}
        if not used or not used <= known or id(seeding) not in unconditional:
            return False
    return bool(seedings)


def _constants(module: ast.Module) -> dict[str, ast.expr]:
    """The names that are bound once and never changed."""
    nodes = list(ast.walk(module))
    bindings = Counter(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    bindings.update(node.arg for node in nodes if isinstance(node, ast.arg))
    bindings.update(
        node.value.id
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name)
    )
    assignments = [(node.targets[0], node.value) for node in nodes if isinstance(node, ast.Assign)]
    return {
        target.id: value for target, value in assignments if isinstance(target, ast.Name) and bindings[target.id] == 1
    }


class _Lifter(ast.NodeTransformer):
    def __init__(self, names: dict[str, str], constants: dict[str, ast.expr], parameters: set[str]) -> None:
        self.draws: dict[str, Hidden | str] = {}
        self._names, self._constants, self._parameters = names, constants, parameters
        self._repeats = False

    def repeated(self, node: Any) -> Any:
        before, self._repeats = self._repeats, True
        node = self.visit(node) if not isinstance(node, _REPEATING) else self.generic_visit(node)
        self._repeats = before
        return node

    def visit(self, node: ast.AST) -> Any:
        return self.repeated(node) if isinstance(node, _REPEATING) else super().visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        if (
            isinstance(target, ast.Tuple)
            and isinstance(node.value, ast.Tuple)
            and len(target.elts) == len(node.value.elts)
        ):
            node.value.elts = [self._named(*pair) for pair in zip(target.elts, node.value.elts, strict=True)]
        else:
            node.value = self._named(target, node.value)
        return node

    def _named(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Call) and isinstance(target, ast.Name):
            return self.visit_Call(value, target.id)
        return self.visit(value)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if _called(node.left, self._names) == "random" and len(node.ops) == 1:
            threshold = self._value(node.comparators[0])
            if isinstance(threshold, int | float) and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                below = min(max(threshold, 0.0), 1.0)
                chance = below if isinstance(node.ops[0], ast.Lt | ast.LtE) else 1 - below
                weights = {value: weight for value, weight in ((False, 1 - chance), (True, chance)) if weight}
                return self._lift(node, None, Hidden(tuple(weights), weights))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call, name: str | None = None) -> Any:
        method = _called(node, self._names)
        if method is None:
            return self.generic_visit(node)
        if method in ("seed", "Random"):
            return ast.Constant(None)
        if method == "shuffle":
            raise ModelError(f"line {node.lineno}: shuffle is not supported; make the order a hidden input")
        law = None if node.keywords else _law(method, [self._value(argument) for argument in node.args])
        return self._lift(node, name, law or ast.unparse(node))

    def _lift(self, node: ast.expr, name: str | None, law: Hidden | str) -> ast.expr:
        if self._repeats:
            raise ModelError(
                f"line {node.lineno}: {ast.unparse(node)} is in a loop or outside the function's own body, so its "
                "draws cannot be matched between calls; draw once in the function, or make it a hidden input"
            )
        if name is None or name in self.draws or name in self._parameters:
            name = f"{name or 'draw'}_{len(self.draws) + 1}"
        self.draws[name] = law
        return ast.Name(DRAW_PREFIX + name, ast.Load())

    def _value(self, node: ast.expr) -> Any:
        node = self._constants.get(node.id, node) if isinstance(node, ast.Name) else node
        try:
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range":
                return range(*map(ast.literal_eval, node.args))
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            return None


def _law(method: str, arguments: list[Any]) -> Hidden | None:
    values: Any = None
    match method, arguments:
        case "randint", [int(low), int(high)]:
            values = range(low, high + 1)
        case "randrange", [int()] | [int(), int()] | [int(), int(), int()] if arguments[2:] != [0]:
            values = range(*arguments)
        case "getrandbits", [int(bits)] if 0 <= bits <= MOST_BITS:
            values = range(2**bits)
        case "choice", [range() as values]:
            pass
        case "choice", [list() | tuple() | str() as items] if items and not any(
            isinstance(i, list | dict | set) for i in items
        ):
            weights = {item: count / len(items) for item, count in Counter(items).items()}
            return Hidden(tuple(weights), weights)
    return Hidden(values, uniform=True) if values else None
