"""Function templates with three levels of placeholders, after Vashishtha, Dai and others (arXiv 2510.01539).

Fixed placeholders (`$name`, `$hidden`) are the same for a whole function. Structural ones (`<test>`) become a block of
code. Value placeholders (`#op`) in a template or a block become an operator or a number. No template is in both splits.
"""

import re
from string import Template
from textwrap import indent

from cfprob.evaluation.generators.draws import Draws

FRAME = Template("def $name(x, $hidden):\n$body\n    return <result> % #modulus")

BLOCKS = {
    "start": ("x #op #small", "x * #small #add $r", "$r #op #small", "x #add $r", "abs(x - $r)"),
    "test": ("$r #compare #middle", "$r % #small == 0", "a #compare #middle", "(x + $r) % 2 == 0", "x #compare $r"),
    "value": ("a #op #small", "a #add $r", "x * #small #add $r", "$r // #small + x", "max(a, $r) #add x"),
    "update": ("b #add #small", "b #add $r", "b #add x", "b * 2 #add a", "b // 2 + $r"),
    "result": ("b", "(b #add x)", "(b #add $r)", "(b * #small + a)"),
}

# Lines are separated by ";", and each leading ">" is one level of indentation.
TEMPLATES = {
    ("if_else", "train"): (
        "a = <start>; if <test>:; >b = <value>; else:; >b = <value>",
        "a = <start>; b = <value>; if <test>:; >b = <update>",
        "a = <start>; if <test>:; >b = <value>; elif <test>:; >b = <value>; else:; >b = <value>",
        "a = <start>; b = <value> if <test> else <value>",
        "a = <start>; if <test> and <test>:; >b = <value>; else:; >b = <value>; b = <update>",
        "a = <start>; b = <value>; if <test>:; >if <test>:; >>b = <update>; else:; >b = <update>",
    ),
    ("if_else", "test"): (
        "a = <start>; if <test> or <test>:; >b = <value>; >b = <update>; else:; >b = <value>",
        "a = <start>; b = <value>; if <test>:; >b = <update>; if <test>:; >b = <update>",
        "a = <start>; if <test>:; >b = <value>; else:; >b = <value>; >if <test>:; >>b = <update>",
    ),
    ("if_else-long", "train"): (
        "a = <start>; b = <value>; if <test>:; >if <test>:; >>if <test>:; >>>b = <update>; >>else:; >>>b = <update>;"
        " >else:; >>b = <update>; else:; >b = <update>; b = <update>",
    ),
    ("if_else-long", "test"): (
        "a = <start>; b = <value>; if <test>:; >b = <update>; >if <test>:; >>b = <update>; >>if <test>:;"
        " >>>b = <update>; >else:; >>b = <update>; elif <test>:; >b = <update>; else:; >b = <update>",
        "a = <start>; if <test>:; >b = <value>; >if <test>:; >>b = <update>; else:; >b = <value>; >if <test>:;"
        " >>if <test>:; >>>b = <update>; >>else:; >>>b = <update>; >else:; >>b = <update>; b = <update>",
    ),
    ("while", "train"): ("a = <start>; b = <value>; n = $r % #small + 1; while n > 0:; >b = <update>; >n -= 1",),
    ("while", "test"): (
        "a = <start>; b = <value>; n = 0; while n * #stride < x + $r:; >n += 1; >b = <update>; b = <update>",
        "a = <start>; b = <value>; n = $r; while n > 1:; >if <test>:; >>b = <update>; >else:; >>b = <update>; >n //= 3",
    ),
    ("multi_r", "train"): ("a = <start>; b = r1 #op r2; for i in range(r3 % #small + 1):; >b = <update>",),
    ("multi_r", "test"): (
        "a = x #op r1; b = <value>; for i in range(r2):; >b = <update>; if r3 #compare #small:; >b = <update>",
        "a = x #add r3; b = r1 * #small; for i in range(#small):; >if (i + r2) % 2 == 0:; >>b = <update>; >else:;"
        " >>b = b + i",
    ),
}

VALUES: dict[str, tuple[object, ...]] = {
    "op": ("+", "-", "*"),
    "add": ("+", "-"),
    "compare": ("<", ">", "<=", ">="),
    "small": (2, 3, 4, 5),
    "middle": tuple(range(6, 25)),
    "stride": tuple(range(9, 15)),
    "modulus": tuple(range(7, 30)),
}


def random_source(template: str, hidden: list[str], draws: Draws) -> str:
    """Fill the three levels in turn."""
    lines = (re.sub(r"^>+", lambda marks: "    " * len(marks[0]), line.strip()) for line in template.split(";"))
    fixed = FRAME.safe_substitute(name="f", hidden=", ".join(hidden), body=indent("\n".join(lines), "    "))
    structured = re.sub(r"<(\w+)>", lambda slot: draws.choice(BLOCKS[slot[1]]), fixed)
    named = re.sub(r"\$r", lambda _: draws.choice(hidden), structured)
    return re.sub(r"#(\w+)", lambda slot: str(draws.choice(VALUES[slot[1]])), named)
