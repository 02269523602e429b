"""`cfprob identify`."""

from pathlib import Path
from typing import Annotated

import typer

from cfprob.cli import table_options as tables
from cfprob.cli.settings import parse_settings
from cfprob.errors import QueryError

__all__ = ["app"]

app = typer.Typer(add_completion=False)


@app.command()
def identify_query(
    model: Annotated[Path, typer.Argument(help="A .scm file, a graph or a Bayesian network.")],
    query: Annotated[str, typer.Argument(help='Such as "P(y[x=1]=1)" or "nde(x, m, y)".')],
    experiment: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="An experiment at hand: x or x,m if randomised, x=1 if forced. Repeatable."),
    ] = None,
    observational: Annotated[bool, typer.Option(help="Whether there are observational data too.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print just the formula, as LaTeX.")] = False,
    data: tables.Data = None,
    weight: tables.Weight = None,
    do: tables.Do = None,
    randomized: tables.Randomized = None,
    sheet: tables.Sheet = None,
    decimal: tables.Decimal = None,
) -> None:
    """Say from the graph alone whether data could determine a query, with the formula or what blocks one.

    With --data, only the tables' columns and regimes count. Without it, all that is not hidden is taken as observed.
    """
    from cfprob.identifiability.verdict import identify
    from cfprob.storage import load

    if as_json and latex:
        raise QueryError("give --json or --latex, not both; the JSON holds the LaTeX")
    options = tables.TableOptions(data, weight, do=do, randomized=randomized, sheet=sheet, decimal=decimal)
    designs = [
        parse_settings([text], "--experiment") if "=" in text else [name.strip() for name in text.split(",")]
        for text in experiment or ()
    ]
    scm = load(model)
    verdict = identify(scm, query, options.datasets(scm), experiments=designs, observational=observational)
    print(verdict.to_json() if as_json else verdict.latex if latex and verdict.identifiable else verdict)
