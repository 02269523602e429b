"""Suites that tell counterfactual reasoning from fluent guessing, for any solver."""

from cfprob.evaluation.items import Question
from cfprob.evaluation.language_models import LanguageModel
from cfprob.evaluation.reports import Report
from cfprob.evaluation.running import evaluate
from cfprob.evaluation.scorecards import Scorecard, build_scorecard, run_scorecard
from cfprob.evaluation.suites import Suite, generate_suite, load_suite
from cfprob.evaluation.training import reward_prompts, verifiable_reward, worked_examples

__all__ = [
    "LanguageModel",
    "Question",
    "Report",
    "Scorecard",
    "Suite",
    "build_scorecard",
    "evaluate",
    "generate_suite",
    "load_suite",
    "reward_prompts",
    "run_scorecard",
    "verifiable_reward",
    "worked_examples",
]
