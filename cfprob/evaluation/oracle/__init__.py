"""Expected answers, by plain enumeration and one small linear program. It imports nothing else from cfprob."""
