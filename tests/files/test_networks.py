import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfprob.errors import CfprobError, ModelError, TooLarge
from cfprob.files.networks.bif import read_bif
from cfprob.files.networks.hugin import read_hugin
from cfprob.files.networks.markup import read_markup
from cfprob.storage import load, save
from tests.shared_data import SHARED_DATA

# One network in every format. c's table differs in every row, so that any mix-up of the order shows.
VARIABLES = """network n { property "by; someone"; } // a comment
variable a { type discrete [ 2 ] { <5, 5/9+ }; property position = (1, 2); }
variable "b" { type discrete[2] { "1" "0" }; }
variable c { type discrete [ 2 ] { yes, no }; } /* another */
probability ( a ) { table 0.3, 0.7; }
probability ( b ) { table 0.6 4e-1; }
"""
BIF = VARIABLES + "probability (c | a, b) { (5/9+, 1) 0.3, 0.7; (<5, 1) 0.1, 0.9; (<5, 0) .2, .8; default 0.4, 0.6; }"
FLAT_BIF = VARIABLES + 'probability ("c" "a" "b") { table 0.1 0.2 0.3 0.4 0.9 0.8 0.7 0.6; }'
NET = """% a comment
net { name = "50%; more"; }
node a { states = ("<5" "5/9+"); }
discrete node b { states = ("" ""); subtype = number; state_values = (1 0); }
node c { label = "C"; states = ("yes" "no"); }
potential (a) { data = (0.3 0.7); }
potential (b |) { data = (0.6 0.4); }
potential (c | a b) { data = (((0.1 0.9) % a=<5; b=1
  (0.2 0.8)) ((0.3 0.7) (0.4 0.6))); }
"""
XMLBIF = """<BIF VERSION="0.3"><NETWORK>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>5/9+</OUTCOME></VARIABLE>
<VARIABLE><NAME> b </NAME><OUTCOME>1</OUTCOME><OUTCOME>0</OUTCOME></VARIABLE>
<VARIABLE><NAME>c</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.3 0.7</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.6 0.4</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>.1 .9 .2 .8 .3 .7 .4 .6</TABLE></DEFINITION>
</NETWORK></BIF>"""
XDSL = """<smile><nodes>
<cpt id="a"><state id="&lt;5"/><state id="5/9+"/><probabilities>0.3 0.7</probabilities></cpt>
<cpt id="b"><state id="1"/><state id="0"/><probabilities>0.6 0.4</probabilities></cpt>
<cpt id="c"><state id="yes"/><state id="no"/><parents>a b</parents>
<probabilities>.1 .9 .2 .8 .3 .7 .4 .6</probabilities></cpt>
</nodes></smile>"""
FILES = {"n.bif": BIF, "flat.BIF": FLAT_BIF, "n.net": NET, "n.xml": XMLBIF, "n.xdsl": XDSL}
SHARED_NETWORKS = sorted(path.name for path in (SHARED_DATA / "networks").glob("*")) or ["absent"]


def opened(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return load(folder / name)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_laws_with_no_coupling(tmp_path, name):
    model = opened(tmp_path, name, FILES[name])
    rows = model.sample(40_000, seed=0)
    shares = (rows["c"] == "yes").groupby([rows["a"].astype(str), rows["b"]]).mean().to_dict()
    assert shares == pytest.approx({("<5", 1): 0.1, ("<5", 0): 0.2, ("5/9+", 1): 0.3, ("5/9+", 0): 0.4}, abs=0.02)
    assert rows["b"].mean() == pytest.approx(0.6, abs=0.01)
    assert model.variables["c"].coupling is None


def test_a_deterministic_xdsl_node(tmp_path):
    node = '<deterministic id="d"><state id="p"/><state id="q"/><parents>c</parents>'
    text = XDSL.replace("</nodes>", f"{node}<resultingstates>q p</resultingstates></deterministic></nodes>")
    rows = opened(tmp_path, "n.xdsl", text).sample(50)
    assert set(zip(rows["c"], rows["d"], strict=True)) == {("yes", "q"), ("no", "p")}


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("n.bif", "default 0.4, 0.6;", "", r"no row for \(5/9\+, 0\)"),
        ("n.bif", "0.1, 0.9", "0.1, 0.5", "not a distribution"),
        ("n.bif", "(<5, 0)", "(<5, 1)", "twice"),
        ("n.bif", "(<5, 0)", "(<6, 0)", "unknown state '<6'"),
        ("n.bif", "c | a, b", "c | a, bb", "'bb', which is not defined"),
        ("n.bif", "discrete [ 2 ] { yes, no }", "continuous", "only discrete"),
        ("n.bif", "[ 2 ] { yes, no }", "[ 3 ] { yes, no }", "3 states, and lists 2"),
        ("n.bif", "probability ( a ) { table 0.3, 0.7; }", "", "'a' has no table"),
        ("n.bif", "( a ) { table 0.3, 0.7;", "( a | c ) { default 0.3, 0.7;", "cycle"),
        ("n.bif", "0.4, 0.6; }", "0.4", "ends too early"),
        ("n.bif", "variable c", "varible c", "line 4, column 1"),
        ("n.net", "node c", "decision c", "'decision'"),
        ("n.net", "node c", "continuous node c", "'continuous node'"),
        ("n.net", "data = (0.3 0.7)", "model_data = (Binomial(1, 0.3))", "not one variable's table"),
        ("n.xml", "nature", "decision", "decision node"),
        ("n.xml", ".4 .6", ".4", "7 numbers, and needs 8"),
        ("n.xml", "0.3 0.7", "nan 0.7", "not a distribution"),
        ("n.xml", "</BIF>", "", "not readable XML"),
        ("n.xdsl", "cpt", "equation", "<equation>"),
        ("n.xdsl", "cpt", "noisymax", "<noisymax>"),
        ("n.xdsl", "</smile>", "<dynamic/></smile>", "dynamic"),
    ],
)
def test_what_cannot_be_represented_is_refused_with_the_reason(tmp_path, name, old, new, cause):
    assert old in FILES[name]
    with pytest.raises(ModelError, match=f"{name}: .*{cause}"):
        opened(tmp_path, name, FILES[name].replace(old, new))


def test_a_vast_default_table_is_refused_before_it_is_built():
    names = [f"v{number}" for number in range(60)]
    variables = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(TooLarge):
        read_bif(f"{variables} probability ({' '.join(names)}) {{ default 0.5, 0.5; }}")


@given(st.sampled_from(sorted(FILES)), st.integers(0, 600), st.integers(0, 12), st.text('{}()|;,"<>/% 1ea', max_size=2))
def test_a_damaged_file_gives_a_model_or_a_typed_error(tmp_path_factory, name, start, length, patch):
    text = FILES[name][:start] + patch + FILES[name][start + length :]
    try:
        assert opened(tmp_path_factory.getbasetemp(), name, text).variables
    except CfprobError as error:
        assert name in str(error)


@pytest.mark.parametrize("name", SHARED_NETWORKS)
def test_published_networks_open_and_write_back(shared_data, tmp_path, name):
    model = load(shared_data / "networks" / name)
    save(model, tmp_path / "copy.scm")
    assert load(tmp_path / "copy.scm").statements == model.statements


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in SHARED_NETWORKS if name != "child.bif"])
def test_published_tables_agree_with_pyagrum(shared_data, name):
    path = shared_data / "networks" / name
    peer = pytest.importorskip("pyagrum").loadBN(str(path))
    reader = {".bif": read_bif, ".net": read_hugin}.get(path.suffix)
    tables = (reader(path.read_text()) if reader else read_markup(path.read_bytes())).completed()
    assert set(tables) == peer.names()
    for variable, table in tables.items():
        wanted = peer.cpt(variable).reorganize([variable, *reversed(table.parents)]).toarray()
        np.testing.assert_allclose(np.ravel(table.rows), wanted.ravel(), atol=1e-7)
