import pytest

from cfprob.errors import ModelError, TooLarge
from cfprob.model.scm import SCM
from cfprob.storage import load, save

WANTED = SCM.parse("z -> x -> y\nu -> x\nu -> y\nz <-> y\nhidden u\nvariable alone")
GML_NODES = 'node [id 0 label "z"] node [id 1 label "x"] node [id 2 label "y"] node [id "alone"]'
FILES = {
    "g.dagitty": 'dag {\nbb="0,0,1,1"\nu [latent,pos="1,-2"] alone [outcome]\ny <- x <- z\nu -> {x y}; z <-> y}',
    "bare.dag": "alone u [unobserved] z->x->y {x y}<-u y<->z",
    "export.txt": "dag { alone u [latent] z->x->y u->{x y} y<->z }",
    "g.dot": """/* header */ strict digraph "my graph" { rankdir=LR; graph [label=<<b>t</b>>]; node [shape=box]
        subgraph cluster_0 { node [observed="no"]; u }  // u has no column
        alone [label="All alone"]; z:s -> x:n; u -> subgraph { x; y }
        y -> x [dir=back]; alone -> z [style=invis]
        edge [dir=both]; "z" -> y }""",
    "lists.gv": 'digraph { alone; u [observed=no]; z, u -> x; x, u -> y; z -> y [dir="both" style=dashed] }',
    "numbered.dot": """digraph { 0 [label=z] 1 [label=x] 2 [label=y] 3 [label=u, latent=true] 4 [label=alone]
        0->1->2 3->1 3->2 0->2 [dir=both] }""",
    "g.gml": f"""graph [directed 1 {GML_NODES} node [id 3 label "u" observed "no"] edge [source 0 target 1]
        edge [source 1 target 2] edge [source 3 target 1] edge [source 3 target 2]
        edge [source 0 target 2 dir "both"]]""",
}


def graph_of(model):
    return {name: set(parents) for name, parents in model.parents.items()}, model.confounded, model.outline.hidden


def opened(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return load(folder / name)


@pytest.mark.parametrize("name", FILES)
def test_every_notation_gives_the_same_graph(tmp_path, name):
    assert graph_of(opened(tmp_path, name, FILES[name])) == graph_of(WANTED)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.dot", "graph { a -- b }", "do not state causes"),
        ("g.dot", "digraph { a -> b [dir=none] }", "no settled direction"),
        ("g.dot", "digraph { a -> b [arrowhead=none] }", "no settled direction"),
        ("g.dot", "digraph { a -> b [dir=both, arrowtail=odot] }", "no settled direction"),
        ("g.dot", "digraph { a -> b -> a }", "cycle"),
        ("g.dot", "digraph { light-on -> b }", "line 1, column 16"),
        ("g.dot", "digraph { a -> b", "ends too early"),
        ("g.dot", "digraph { a -> b } digraph { c }", "line 1"),
        ("g.dot", "digraph {}", "no variables"),
        ("g.dagitty", "pdag { a -> b\n b -- c }", "line 2: .*no settled direction"),
        ("g.dagitty", "mag { a -> b }", "do not state causes"),
        ("g.dagitty", "dag { a -> b, c -> d }", "comma"),
        ("g.dagitty", "a E\nb O\n\na b", "no edges"),
        ("g.gml", f"graph [{GML_NODES} edge [source 0 target 1]]", "undirected"),
        ("g.gml", f'graph [directed 1 {GML_NODES} node [id 9 label "x"]]', "same label"),
        ("g.gml", "graph [directed 1 node 3]", "not readable GML"),
    ],
)
def test_what_states_no_causal_graph_is_refused(tmp_path, name, text, cause):
    with pytest.raises(ModelError, match=cause):
        opened(tmp_path, name, text)


def test_deep_nesting_is_refused(tmp_path):
    with pytest.raises(TooLarge):
        opened(tmp_path, "g.dot", "digraph " + "{" * 5000 + "a" + "}" * 5000)


@pytest.mark.parametrize("name", ["g.dot", "g.dagitty"])
def test_a_graph_writes_back_whatever_its_names(tmp_path, name):
    model = WANTED.extend('`a "b" -> c\\` -> node -> `血压` -> graph -> `1`')
    save(model, tmp_path / name)
    assert graph_of(load(tmp_path / name)) == graph_of(model)


def test_a_graph_leaves_out_parameters(tmp_path):
    save(SCM.parse("param b ~ Normal(0, 1)\nx ~ Normal(0, 1)\ny ~ Normal(b * x, 1)"), tmp_path / "g.dagitty")
    assert (tmp_path / "g.dagitty").read_text() == "dag {\n  x\n  y\n  x -> y\n}\n"


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "confounded"),
    [
        ("asia.dot", 8, 8, 0),
        ("didelez_2010.dagitty", 7, 11, 0),
        ("dowhy_simple.dot", 3, 3, 0),
        ("dowhy_simple.gml", 3, 3, 0),
        ("lucas.gml", 12, 12, 0),
        ("m_bias.dagitty", 3, 1, 2),
        ("marathon.dot", 4, 3, 0),
    ],
)
def test_published_graphs_open(shared_data, name, nodes, edges, confounded):
    model = load(shared_data / "graphs" / name)
    assert (len(model.parents), sum(map(len, model.parents.values())), len(model.confounded)) == (
        nodes,
        edges,
        confounded,
    )
