"""Real runs: replay, paired logs, the router, the claim ledger and triggers."""

from cfprob.episodes.audits import Liveness, liveness_audit, usage_audit
from cfprob.episodes.episode import Episode
from cfprob.episodes.ledger import CounterfactualClaim, Ledger
from cfprob.episodes.logged import Comparison, compare
from cfprob.episodes.recording import Pipeline, log_episode, pipeline
from cfprob.episodes.replays import Replay, replay, replay_each
from cfprob.episodes.services import choose, observation, outside

__all__ = [
    "Comparison",
    "CounterfactualClaim",
    "Episode",
    "Ledger",
    "Liveness",
    "Pipeline",
    "Replay",
    "choose",
    "compare",
    "liveness_audit",
    "log_episode",
    "observation",
    "outside",
    "pipeline",
    "replay",
    "replay_each",
    "usage_audit",
]
