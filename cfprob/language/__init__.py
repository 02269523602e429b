"""Grammar and typed trees for expressions, queries and model lines."""
