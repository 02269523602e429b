"""Colours for every picture. They differ in lightness as well as hue, so they survive printing in grey."""

__all__ = ["ACCENT", "FAINT", "INK", "MUTED", "PAPER", "STATUS_COLOURS", "STATUS_TINTS"]

INK = "#1b1f24"
MUTED = "#5f6872"
FAINT = "#dfe3e7"
PAPER = "#ffffff"
ACCENT = "#e69f00"

STATUS_COLOURS = {"identified": "#00694d", "bounded": "#0b5fa5", "not_identified": "#b04a00"}
STATUS_TINTS = {"identified": "#8fd0bc", "bounded": "#9cc5ea", "not_identified": "#f0b98f"}
