"""Text, HTML and plots, from plain records."""
