"""The append-only, hash-chained ledger of runs, claims and their resolutions."""

from cfprob.episodes.ledger.book import Ledger
from cfprob.episodes.ledger.claim import CounterfactualClaim

__all__ = ["CounterfactualClaim", "Ledger"]
