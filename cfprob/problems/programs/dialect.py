"""Where the sandbox's Python differs from CPython without saying so, the code is rewritten, reported or refused.

Left alone, an exception that only the sandbox raises would rule out a hidden value that fits.
"""

from __future__ import annotations

import ast
from typing import Any

from cfprob.errors import ModelError

__all__ = ["STAND_INS", "as_in_cpython"]

STAND_INS = """
def _cf_pow(base, exp, mod=None):
    if mod is None:
        return base**exp
    if exp < 0:
        raise NotImplementedError("pow with a modulus and a negative exponent")
    return pow(base, exp, mod)
def _cf_hash(value):
    if not isinstance(value, int):
        raise NotImplementedError("hash of anything but a whole number")
    return hash(value)
"""
# The sandbox runs a generator expression to its end at once, which only these callers cannot tell.
_TAKE_ALL = {"sum", "min", "max", "sorted", "list", "tuple", "set", "frozenset", "dict"}
_METHODS_THAT_TAKE_ALL = {"join", "extend", "update", "prod", "fsum"}
# Each collects the one item that settles the call, and evaluates none after it.
_STOP_EARLY = {
    "any": "bool((lambda _cf_found: [_cf_found.append(1) for _ in _ if _cf_item])([]))",
    "all": "not (lambda _cf_found: [_cf_found.append(1) for _ in _ if not _cf_item])([])",
    "next": "iter((lambda _cf_found: [_cf_found.append(_cf_item) for _ in _] and _cf_found)([]))",
}


def as_in_cpython(module: ast.Module) -> ast.Module:
    """The module, changed in place."""
    nodes = list(ast.walk(module))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return _Rewriter(bound).visit(module)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, bound: set[str]) -> None:
        self._bound = bound

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in ("pow", "hash") and node.id not in self._bound:
            node.id = f"_cf_{node.id}"
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        raise ModelError(f"line {node.lineno}: the sandbox cannot pause this generator expression; make it a list")

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.GeneratorExp):
            node.value = ast.ListComp(node.value.elt, node.value.generators)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        items = node.args[0] if node.args else None
        if isinstance(items, ast.GeneratorExp):
            name = node.func.id if isinstance(node.func, ast.Name) and node.func.id not in self._bound else None
            if name in _TAKE_ALL or getattr(node.func, "attr", None) in _METHODS_THAT_TAKE_ALL:
                node.args[0] = ast.ListComp(items.elt, items.generators)
            elif name in _STOP_EARLY and not any(isinstance(part, ast.NamedExpr) for part in ast.walk(items)):
                node.args[0] = _stopping_early(_STOP_EARLY[name], items)
                return self.generic_visit(node if name == "next" else node.args[0])
        return self.generic_visit(node)


def _stopping_early(template: str, items: ast.GeneratorExp) -> ast.expr:
    """The template, with the loops and the item of `items` in place of its own."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return items.elt if node.id == "_cf_item" else node

        def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
            self.generic_visit(node)
            for loop in items.generators:
                loop.ifs.insert(0, ast.UnaryOp(ast.Not(), ast.Name("_cf_found", ast.Load())))
            items.generators[-1].ifs += node.generators[0].ifs
            node.generators = items.generators
            return node

    filled: Any = Filler().visit(ast.parse(template, mode="eval").body)
    return filled
