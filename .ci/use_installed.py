"""One real use of an installed cfprob, or of one of its extras. `.ci/packaging` runs it outside the checkout."""

import asyncio
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd

import cfprob

LINE = cfprob.SCM.parse("x ~ Normal(0, 1)\ny ~ Normal(3 * x, 1)")


def base() -> None:
    import arviz

    assert (files("cfprob") / "py.typed").is_file()
    assert cfprob.read_story("Rain causes mud. We observed rain. Would mud occur if not rain?").solve().values == {0}
    assert cfprob.Ledger("claims.db").record(cfprob.ask(LINE, "E(y[x=1])")).id
    fitted = cfprob.fit(
        cfprob.SCM.parse("param b ~ Normal(0, 5)\nx ~ Normal(0, 1)\ny ~ Normal(b * x, 1)"), LINE.sample(200)
    )
    assert abs(float(arviz.summary(fitted.posterior)["mean"]["b"]) - 3) < 0.3


def programs() -> None:
    text = "def f(x, r):\n    return x * r\n\nCalled with x = 2, it returned 4. What would it have returned with x = 3?"
    assert cfprob.read_program(text, hidden={"r": range(9)}).solve().values == {6}


def llm() -> None:
    import openai

    from cfprob.evaluation import LanguageModel, evaluate

    assert openai.OpenAI
    assert not evaluate("t1", LanguageModel("mockllm/model")).passed


def mcp() -> None:
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    async def tools() -> list[str]:
        server = StdioServerParameters(command=str(Path(sys.executable).with_name("cfprob")), args=["mcp"])
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return [tool.name for tool in (await session.list_tools()).tools]

    assert "ask" in asyncio.run(tools())


def cluster() -> None:
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
        table = cfprob.ask_each(LINE, "E(y[x=2])", pd.DataFrame({"x": [1], "y": [5]}), executor=client.get_executor())
    assert table["point"][0] == 8


def postgres() -> None:
    """With no server at hand, the driver must at least be the one to say so."""
    try:
        cfprob.Ledger(f"postgresql:///ledger?host={Path.cwd()}")
    except cfprob.CfprobError as error:
        assert not isinstance(error, cfprob.MissingExtra), error
    else:
        raise AssertionError("a ledger opened where no server is listening")


def notebooks() -> None:
    import causaldata
    import nbclient
    import nbformat

    assert len(causaldata.nsw_mixtape.load_pandas().data) == 445
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("import cfprob; cfprob.SCM.parse('x -> y')")])
    assert "text/html" in nbclient.execute(notebook).cells[0].outputs[0].data


if __name__ == "__main__":
    globals()[sys.argv[1]]()
