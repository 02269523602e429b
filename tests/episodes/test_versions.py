import pytest

from cfprob.episodes.versions import code_version

SOURCE = """
RATE = 0.5
calls = 0
real = 1

class Scorer:
    def score(self, x):
        return x + 1

def halve(x):
    return x * RATE

STEPS = {"halve": halve}

def run(x):
    global calls
    calls += 1
    return Scorer().score(STEPS["halve"](x.real))
"""


def version_of(source):
    module = {"__name__": "owned"}
    exec(source, module)
    return code_version(module["run"])


@pytest.mark.parametrize(("old", "new"), [("RATE = 0.5", "RATE = 0.6"), ("x + 1", "x + 2"), ("x * RATE", "x / RATE")])
def test_the_version_follows_constants_methods_and_helpers(old, new):
    assert version_of(SOURCE.replace(old, new)) != version_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("calls = 0", "calls = 7"), ("real = 1", "real = 2"), ("def run", "# A comment.\n\ndef run")]
)
def test_the_version_ignores_state_unused_names_and_comments(old, new):
    assert version_of(SOURCE.replace(old, new)) == version_of(SOURCE)
