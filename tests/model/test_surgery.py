import networkx as nx
import pytest

from cfprob import SCM, QueryError, ask, do, knockout

MODEL = SCM.parse("c ~ Bernoulli(0.3)\nx = c\ny = x + 2 * c")


def test_knockout_leaves_the_variable_and_do_does_not():
    forced, muted = do(MODEL, {"x": 0}), knockout(MODEL, "x", baseline=0)
    assert ask(forced, "E(y)").point == ask(muted, "E(y)").point == pytest.approx(0.6)
    assert (ask(forced, "E(x)").point, ask(muted, "E(x)").point) == pytest.approx((0, 0.3))
    assert ask(muted, "E(y | x=1)").point == 2
    assert list(muted.sample(1).columns) == ["c", "x", "y"]


def test_do_keeps_labels_and_can_be_undone_in_a_query():
    model = SCM.parse('plan in {basic, pro}\nplan ~ Categorical([0.5, 0.5])\nprice = 9 if plan == "pro" else 4')
    forced = SCM.parse(str(do(model, {"plan": "pro"})))
    assert (ask(forced, "E(price)").point, ask(forced, "E(price[plan=basic])").point) == (9, 4)


def test_an_assumption_that_the_forcing_breaks_is_dropped_with_a_warning():
    model = SCM.parse("x -> y\nx <-> y\nassume P(y=1) = 0.2\nassume P(y[x=1]=1) = 0.7")
    answer = ask(do(model, {"x": 1}), "P(y=1)")
    assert answer.point == pytest.approx(0.7)
    assert "P(y=1) = 0.2" in answer.warnings[0]


@pytest.mark.parametrize(("values", "message"), [({"X": 0}, "did you mean 'x'"), ({"c": 2}, "outside the domain")])
def test_a_bad_setting_is_an_error(values, message):
    with pytest.raises(QueryError, match=message):
        do(MODEL, values)


@pytest.mark.parametrize("mark", [{"observed": "no"}, {"unobserved": True}, {"latent": 1}])
def test_a_graph_keeps_its_lone_and_hidden_nodes(mark):
    graph = nx.DiGraph([("u", "x"), ("x", "y")])
    graph.add_node("alone")
    graph.nodes["u"].update(mark)
    assert set(str(SCM.from_graph(graph)).splitlines()) == {"u -> x", "x -> y", "hidden u", "variable alone"}
