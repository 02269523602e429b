"""What the user knows: domains, mechanisms, the SCM and its tables."""
