"""Alembic revisions of the ledger's schema. A released revision is never edited."""
