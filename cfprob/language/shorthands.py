"""Named effects and probabilities of causation, expanded by Pearl's definitions."""

from cfprob.language.parsing import parse_query
from cfprob.language.sources import Fault
from cfprob.language.trees import Constant, Expression, Name, Operation, Setting, Term, rebuild

__all__ = ["SHORTHANDS", "expand_shorthands"]

SHORTHANDS = {
    "ate": ("x, y", "E(y[x=treated]) - E(y[x=control])"),
    "ett": ("x, y", "E(y[x=treated] | x=treated) - E(y[x=control] | x=treated)"),
    "pn": ("x, y", "P(y[x=control]=0 | x=treated, y=1)"),
    "ps": ("x, y", "P(y[x=treated]=1 | x=control, y=0)"),
    "pns": ("x, y", "P(y[x=treated]=1, y[x=control]=0)"),
    "nde": ("x, m, y", "E(y[x=treated, m=m[x=control]]) - E(y[x=control])"),
    "nie": ("x, m, y", "E(y[x=control, m=m[x=treated]]) - E(y[x=control])"),
    "late": (
        "z, x, y",
        "E(y[x=treated] | x[z=1]=treated, x[z=0]=control) - E(y[x=control] | x[z=1]=treated, x[z=0]=control)",
    ),
}


def expand_shorthands(query: Expression) -> Expression:
    """Replace each shorthand by its terms. A condition, as in `ate(x, y | age=30)`, joins every term."""
    if not isinstance(query, Operation):
        return query
    if query.operator not in SHORTHANDS:
        return rebuild(query, expand_shorthands)
    signature, definition = SHORTHANDS[query.operator]
    usage = f"write {query.operator}({signature}), and optionally treated= and control="
    variables: list[Name] = []
    values: dict[str, Expression] = {"treated": Constant(1, query.at), "control": Constant(0, query.at)}
    condition: tuple[Expression, ...] = ()
    for argument in query.operands:
        match argument:
            case Name(_, ()):
                variables.append(argument)
            case Operation("=", (Name("treated" | "control" as keyword, ()), value)):
                values[keyword] = value
            case Operation("given", events):
                condition = events
            case _:
                raise Fault(usage, argument.at)
    roles = signature.split(", ")
    if len(variables) != len(roles) or len(set(variables)) != len(roles):
        raise Fault(f"{query.operator} takes {len(roles)} different variables; {usage}", query.at)
    cast = dict(zip(roles, variables, strict=True))

    def fill(node: Expression) -> Expression:
        match node:
            case Name(role) if role in values:
                return values[role]
            case Name(role, settings):
                filled = (Setting(cast[s.variable].name, fill(s.value), at=cast[s.variable].at) for s in settings)
                return Name(cast[role].name, tuple(filled), cast[role].at, backticked=True)
            case Constant(value):
                return Constant(value, query.at)
            case Term(kind, outcome, given):
                return Term(kind, fill(outcome), (*map(fill, given), *condition), query.at)
        return rebuild(node, fill)

    return fill(parse_query(definition)[0])
