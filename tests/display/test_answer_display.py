import io
import math
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from cfprob.answer import Answer
from cfprob.findings import Experiment, Step

POINT = Answer(query="P(y[x=0]=1)", status="identified", bounds=(0.348837, 0.348837), range=(0, 1), method="exact")
BOUNDED = POINT.replace(
    status="bounded", bounds=(-0.194623, 0.005394), range=(-1, 1), attained=None, confidence_interval=(-0.25, 0.05)
)
OPEN = POINT.replace(
    status="not_identified",
    bounds=(0, 1),
    attained=None,
    experiments=(
        Experiment("randomise", "Randomise x.", guaranteed_width=0.0, best_width=0.0),
        Experiment("assume", "Assume no harm", guaranteed_width=0.5, best_width=0.1, line="assume y[x=1] >= y[x=0]"),
    ),
)
LOOSE = BOUNDED.replace(sharp=False, attained=(-0.1, 0.0))
UNBOUNDED = OPEN.replace(bounds=(-math.inf, math.inf), range=(-math.inf, math.inf), attained=None)


def words(answer):
    return " ".join(str(answer).split())


def test_each_status_leads_with_what_can_be_said():
    assert [str(answer).splitlines()[2].strip() for answer in (POINT, BOUNDED, OPEN, UNBOUNDED)] == [
        "IDENTIFIED: 0.3488",
        "BOUNDED: somewhere in [-0.1946, 0.0054]",
        "NOT IDENTIFIED: anywhere in [0, 1]",
        "NOT IDENTIFIED: anywhere in [-inf, inf]",
    ]


def test_an_abstention_says_what_would_help():
    assert "Randomise x (gives one value)" in words(OPEN)
    assert "add the line: assume y[x=1] >= y[x=0]; leaves a width of 0.1 to 0.5" in words(OPEN)


def test_bounds_that_are_not_sharp_say_so():
    assert "not proven tightest" in words(LOOSE) and "Attained [-0.1, 0]" in words(LOOSE)
    assert "not proven tightest" in LOOSE._repr_html_()
    assert "not proven" not in words(BOUNDED)


def test_warnings_and_a_guessed_model_are_shown():
    text = words(POINT.replace(warnings=("few draws",), assumption_laden=True))
    assert "few draws" in text and "guessed" in text


def test_the_derivation_numbers_its_steps():
    text = POINT.replace(steps=(Step("abduce", ("P(b=1) = 0.3488",)), Step("act", ("set x = 0",)))).explain()
    places = [text.index(part) for part in ("1. Abduce", "P(b=1) = 0.3488", "2. Act", "set x = 0", "IDENTIFIED")]
    assert places == sorted(places)


def test_users_text_stays_text():
    name = "<script>$\\x$\x1b[2J"
    answer = BOUNDED.replace(query=name, evidence_used={name: name}, warnings=(name,), method=name)
    assert "\x1b" not in str(answer)
    assert "<script>" not in answer._repr_html_()
    answer.replace(query="$\\x$").plot(Figure().subplots()).figure.savefig(io.BytesIO())


@pytest.mark.parametrize("answer", [POINT, BOUNDED, OPEN, LOOSE, UNBOUNDED])
def test_every_kind_of_answer_makes_a_page_and_a_picture(answer):
    page = ElementTree.fromstring(answer._repr_html_().replace("<br>", "<br/>"))
    assert answer.query in "".join(page.itertext())
    ax = answer.plot(Figure().subplots())
    assert ax.get_xlabel() == answer.query and all(map(math.isfinite, ax.get_xlim()))


def test_the_plot_draws_the_range_the_bounds_and_the_confidence_interval():
    ax = LOOSE.plot(Figure().subplots())
    ends = [end for bar in ax.patches for end in (bar.get_x(), bar.get_x() + bar.get_width())]
    assert ends == pytest.approx([-1, 1, -0.194623, 0.005394, -0.1, 0])
    assert list(ax.lines[0].get_xdata()) == [-0.25, 0.05]
