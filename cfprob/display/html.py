"""Answers for a notebook. Styles are inline and inherit the page's text colour, so dark themes work."""

import math
from collections.abc import Sequence
from html import escape

from cfprob.display.palette import PAPER, STATUS_COLOURS
from cfprob.display.wording import STATUS_NAMES, Record, details, headline, meaning, number_text

__all__ = ["answer_html"]

# Jupyter would typeset the text between two dollar signs in a user's label, unless it has these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
_CELL = "text-align:left;vertical-align:top;padding:2px 12px 2px 0"


def answer_html(record: Record) -> str:
    colour = STATUS_COLOURS[record["status"]]
    rows = "".join(
        f'<tr style="background:none"><th style="{_CELL};white-space:nowrap">{escape(label)}</th>'
        f'<td style="{_CELL}">{"<br>".join(map(escape, items))}</td></tr>'
        for label, items in details(record)
    )
    return (
        f'<div class="{_NO_MATHS}" style="border-left:4px solid {colour};padding:4px 12px;max-width:52em">'
        f"<code>{escape(record['query'])}</code>"
        f'<div style="margin:8px 0;font-size:1.15em">'
        f'<span style="background:{colour};color:{PAPER};border-radius:3px;padding:1px 8px">'
        f"{STATUS_NAMES[record['status']]}</span> <b>{escape(headline(record))}</b></div>"
        f"<div>{escape(meaning(record))}</div>{_ruler(record, colour)}"
        f'<table style="margin:6px 0 0;border:none;table-layout:auto">{rows}</table></div>'
    )


def _ruler(record: Record, colour: str) -> str:
    low, high = record["range"]
    if not 0 < high - low < math.inf:
        return ""

    def bar(ends: Sequence[float], style: str) -> str:
        left, right = (100 * (min(max(end, low), high) - low) / (high - low) for end in ends)
        return f'<div style="position:absolute;left:{left:.2f}%;width:{right - left:.2f}%;{style}"></div>'

    bars = bar(record["bounds"], f"height:12px;min-width:3px;background:{colour}")
    if record["confidence_interval"]:
        bars += bar(record["confidence_interval"], "top:5px;height:2px;background:currentColor")
    return (
        f'<div style="display:flex;align-items:center;gap:8px;margin-top:8px;max-width:32em">{number_text(low)}'
        f'<div style="position:relative;flex:1;height:12px;background:#8884">{bars}</div>{number_text(high)}</div>'
    )
