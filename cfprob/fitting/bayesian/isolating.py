"""Solving an equation for a name that it reads once."""

from cfprob.language.trees import Constant, Expression, Name, Operation, names_in

__all__ = ["isolate"]


def _call(operator: str, *operands: Expression) -> Expression:
    return Operation(operator, operands)


def isolate(expression: Expression, name: str, target: Expression) -> tuple[Expression, tuple[Expression, ...]] | None:
    """The value of `name` that makes the expression equal `target`, and factors whose product is the slope there."""
    slopes: list[Expression] = []
    one = Constant(1)
    while not isinstance(expression, Name):
        if not isinstance(expression, Operation):
            return None
        holders = [at for at, operand in enumerate(expression.operands) if name in names_in(operand)]
        if len(holders) != 1:
            return None
        others = [operand for at, operand in enumerate(expression.operands) if at not in holders]
        match expression.operator, holders[0]:
            case "+", _:
                target = _call("+", target, *(_call("neg", other) for other in others))
            case "neg", _:
                target = _call("neg", target)
            case "*", _:
                slopes += others
                target = _call("/", target, _call("*", *others))
            case "/", 0:
                slopes.append(_call("/", one, *others))
                target = _call("*", target, *others)
            case "/", 1:
                slopes += [target, _call("/", target, *others)]
                target = _call("/", *others, target)
            case "exp", _:
                slopes.append(target)
                target = _call("log", target)
            case "log", _:
                target = _call("exp", target)
                slopes.append(_call("/", one, target))
            case "sigmoid", _:
                slopes += [target, rest := _call("+", one, _call("neg", target))]
                target = _call("log", _call("/", target, rest))
            case _:
                return None
        expression = expression.operands[holders[0]]
    return target, tuple(slopes)
