import copy
import json
import pickle

import pytest

from cfprob import Answer


@pytest.mark.parametrize("again", [lambda a: a, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a)), Answer.replace])
def test_the_mappings_of_an_answer_cannot_be_changed(again):
    given, figures = {"x": 1}, {"routes": {"tried": ["scm"]}}
    fields = {"query": "P(y=1)", "status": "bounded", "bounds": (0, 0.5), "range": (0, 1), "method": ""}
    answer = again(Answer(**fields, evidence_used=given, diagnostics=figures))
    given["x"] = 0
    with pytest.raises(TypeError, match="cannot be changed"):
        answer.evidence_used["x"] = 2
    with pytest.raises(TypeError, match="cannot be changed"):
        answer.diagnostics["routes"]["tried"].append("replay")
    assert answer.evidence_used == {"x": 1} and json.loads(json.dumps(answer.diagnostics)) == figures
