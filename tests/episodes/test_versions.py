import pytest

from cfprob.episodes.versions import code_version

SOURCE = """
RATE = 0.5
calls = 0
real = 1
WEIGHTS = {"a": [1, 2], "b": [3, 4]}
LOG = []
CACHE = {}

class Scorer:
    def score(self, x):
        return x + 1

def halve(x):
    return x * RATE

STEPS = {"halve": halve}

def run(x):
    global calls
    calls += 1
    LOG.append(x)
    CACHE[x] = WEIGHTS["a"]
    return Scorer().score(STEPS["halve"](x.real))
"""


def version_of(source):
    module = {"__name__": "owned"}
    exec(source, module)
    return code_version(module["run"])


@pytest.mark.parametrize(
    ("old", "new"), [("RATE = 0.5", "RATE = 0.6"), ("x + 1", "x + 2"), ("x * RATE", "x / RATE"), ("[3, 4]", "[3, 5]")]
)
def test_the_version_follows_constants_methods_and_helpers(old, new):
    assert version_of(SOURCE.replace(old, new)) != version_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LOG = []", "LOG = [1]"),
        ("CACHE = {}", "CACHE = {1: 2}"),
        ("calls = 0", "calls = 7"),
        ("real = 1", "real = 2"),
        ("def run", "# A comment.\n\ndef run"),
    ],
)
def test_the_version_ignores_state_unused_names_and_comments(old, new):
    assert version_of(SOURCE.replace(old, new)) == version_of(SOURCE)
