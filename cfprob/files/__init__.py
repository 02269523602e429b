"""Reading and writing tables, models, networks and graphs."""
