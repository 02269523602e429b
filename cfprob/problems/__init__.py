"""Questions in words or code, turned into a model and a query."""

from cfprob.problems.endpoint import Endpoint, EndpointError
from cfprob.problems.problem import Problem
from cfprob.problems.programs import ProgramAnswer, ProgramProblem
from cfprob.problems.stories import CyclicStory, UnreadableStory

__all__ = ["CyclicStory", "Endpoint", "EndpointError", "Problem", "ProgramAnswer", "ProgramProblem", "UnreadableStory"]
