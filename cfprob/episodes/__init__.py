"""Real runs: replay, paired logs, the router, the claim ledger and triggers."""
