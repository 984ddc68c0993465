"""Writes rewritings and near misses of MATH-500's answers as JSON Lines, each with Math-Verify's verdict.

    python scripts/math_verify_cases.py math500.jsonl > cases.jsonl

`meant` is whether a case was built to be right. scripts/math-agreement.ts compares our grader with these verdicts.
"""

import json
import random
import re
import sys
from typing import Iterator

import sympy
from math_verify import parse, verify

Cases = Iterator[tuple[str, str]]

# Rows whose answer is a whole number are alike, so each gets only this many of its rewritings and of its near misses.
SAMPLED = 4
FRACTION = r"\\d?frac\{(\d+)\}\{(\d+)\}"
# Each is a name, a pattern and its replacement, and applies wherever it changes the answer.
REWRITINGS = [
    ("dfrac", r"\\frac", r"\\dfrac"),
    ("slash", rf"(?<![\d ]){FRACTION}(?!\s*[\w\\])", r"\1/\2"),
    ("no braces", r"\\frac\{(\d)\}\{(\d)\}", r"\\frac\1\2"),
    ("unreduced", FRACTION, lambda m: rf"\frac{{{3 * int(m[1])}}}{{{3 * int(m[2])}}}"),
    ("sign above", rf"^-{FRACTION}", r"\\frac{-\1}{\2}"),
    ("root as power", r"(\d?)\s*\\sqrt\{(\d+)\}", lambda m: (m[1] and m[1] + r" \cdot ") + m[2] + "^{1/2}"),
    ("under the root", r"(\d+)\s*\\sqrt\{(\d+)\}", lambda m: rf"\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}"),
    ("no sized brackets", r"\\left|\\right", ""),
    ("sized brackets", r"^\((.*)\)$", r"\\left( \1 \\right)"),
    ("no spaces", r"(?<![a-z]) ", ""),
    ("spaces", r"([+=]|,(?!\\!|\d{3}))", r" \1 "),
    ("no unit", r"\^\{?\\circ\}?|\\\$|\\%|(?<=[\d}])\s*\\(?:text|mbox)\{[^}]*\}(?:\^\d)?", ""),
    ("degrees in words", r"\^\{?\\circ\}?$", r" \\text{ degrees}"),
    ("no separator", r",\\!\s*", ""),
    ("no base", r"(?<=\d)_\{?\d+\}?$", ""),
    ("plain text", r"^\\text\{\(?([^}]*?)\)?\}$", r"\1"),
    ("capitals", r"^\\text\{([a-z])", lambda m: r"\text{" + m[1].upper()),
    ("square matrix brackets", "pmatrix", "bmatrix"),
    ("column as tuple", r"^\\begin\{pmatrix\}([^&]*)\\end\{pmatrix\}$", lambda m: "(" + m[1].replace("\\\\", ",") + ")"),
    ("both cases", r"^([^{,]*)\\pm([^,]*)$", r"\1+\2, \1-\2"),
    ("sides swapped", r"^([^=]+)=([^=]+)$", r"\2 = \1"),
    ("value alone", r"^[a-z]\s*(?:=|\\in)", ""),
    ("inequality", r"^\(([^,]+),\s*\\infty\)$", r"x > \1"),
    ("plus infinity", r",\s*\\infty", r", +\\infty"),
    ("union swapped", r"^(.*)\\cup(.*)$", r"\2 \\cup \1"),
    ("unicode", r"\\pi", "π"),
]
NEAR_MISSES = [
    ("first number + 1", r"^(\D*)(\d+)", lambda m: m[1] + str(int(m[2]) + 1)),
    ("last number + 1", r"(\d+)(\D*)$", lambda m: str(int(m[1]) + 1) + m[2]),
    ("extra digit", r"^(\D*\d+)", r"\g<1>1"),
    ("inverted", FRACTION, r"\\frac{\2}{\1}"),
    ("no root", r"\\sqrt\{(\d+)\}", r"(\1)"),
    ("cube root", r"\\sqrt(?=\{)", r"\\sqrt[3]"),
    ("no pi", r"(?<=\d)\s*\\pi", ""),
    ("plus to minus", r"\+", "-"),
    ("no minus", "-", ""),
    ("one case", r"\\pm", "+"),
    ("closed end", r"^(.*,[^\\]*)\)$", r"\1]"),
    ("open end", r"(,.*)\]", r"\1)"),
    ("pair swapped", r"^\(([^,]+),([^,]+)\)$", r"(\2,\1)"),
    ("item dropped", r",(?!\\!)[^,()\[\]{}]+(?=\)?$)", ""),
    ("other variable", r"(?<![a-z\\])[xak](?![a-z])", "t"),
    ("no i", r"(?<=\d)i\b", ""),
    ("other word", r"^\\text\{.*\}$", r"\\text{(A)}"),
    ("other base", r"(?<=\d)_\{?\d+\}?$", "_{12}"),
]


def read(latex: str) -> list:
    return parse(rf"\boxed{{{latex}}}")


def substituted(gold: str, rules: list) -> Cases:
    for name, pattern, replacement in rules:
        if (answer := re.sub(pattern, replacement, gold)) != gold:
            yield name, answer


def rewritings(gold: str, value: object) -> Cases:
    yield from substituted(gold, REWRITINGS)
    if isinstance(value, sympy.FiniteSet) and "{" not in gold and "," in gold:
        items = gold.split(",")
        yield "reordered", ", ".join(reversed(items))
        yield "as a set", rf"\{{{gold}\}}"
        yield "with and", r" \text{ and } ".join(items)
    if isinstance(value, sympy.Eq) and isinstance(value.rhs, sympy.Expr):
        yield "all on the left", sympy.latex(sympy.expand(2 * (value.lhs - value.rhs))) + " = 0"
    if not isinstance(value, sympy.Expr) or value.is_Matrix or re.search(r"text|mbox|_|%", gold):
        return
    value = value.doit()
    for name, form in [("simplified", sympy.simplify), ("expanded", sympy.expand), ("factored", sympy.factor)]:
        if not value.is_Number:
            yield name, sympy.latex(form(value))
    yield "named", f"z = {gold}"
    yield "bold", rf"\mathbf{{{gold}}}"
    if value.is_real and value.is_number:
        yield "with a unit", gold + r" \text{ units}"
        yield "decimal", f"{value}.0" if value.is_Integer else f"{float(value):.8f}".rstrip("0")
    if value.is_Integer:
        yield "as a fraction", rf"\frac{{{2 * value}}}{{2}}"
        yield "as a sum", f"{value - 3} + 3"
        yield "dollars", rf"\${value}" if value >= 0 else rf"-\${-value}"
        if abs(value) >= 1000:
            yield "thousands", f"{int(value):,}"
        if value >= 10:
            yield "scientific", rf"{str(value)[0]}.{str(value)[1:]} \times 10^{{{len(str(value)) - 1}}}"
            yield "prime factors", r" \cdot ".join(f"{p}^{{{k}}}" for p, k in sympy.factorint(value).items())
    elif value.is_Rational and value > 1:
        yield "mixed number", rf"{value.p // value.q}\frac{{{value.p % value.q}}}{{{value.q}}}"


def near_misses(gold: str, value: object, other: str) -> Cases:
    yield from substituted(gold, NEAR_MISSES)
    yield "another row's", other
    if not isinstance(value, sympy.Expr) or value.is_Matrix or re.search(r"text|mbox|_|%", gold):
        return
    value = value.doit()
    yield "hedge", rf"{sympy.latex(value + 1)} \text{{ or }} {gold}"
    if value != 0:
        yield "negated", sympy.latex(-value)
        yield "times a root", sympy.latex(value * sympy.sqrt(2))
        yield "times a variable", sympy.latex(value * sympy.Symbol("x"))
    if value.is_real and value.is_number:
        yield "off by 0.001", f"{float(value) + 0.001:.6f}"
        yield "off by 10^-12", gold + " + 10^{-12}"
        if not (100 * value).is_Integer and not value.is_Float:
            yield "two places", f"{float(value):.2f}"


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        golds = [json.loads(line)["answer"] for line in file]
    for row, gold in enumerate(golds):
        parsed, draws = read(gold), random.Random(row)
        value = parsed[0] if parsed else None
        # Even and odd rows are reported apart, so a row borrows only from its own half.
        other = draws.choice([answer for answer in golds[row % 2 :: 2] if answer != gold])
        groups = [list(rewritings(gold, value)), list(near_misses(gold, value, other))]
        right, wrong = [draws.sample(cases, SAMPLED) if gold.isdigit() else cases for cases in groups]
        seen = set()
        for meant, cases in [(True, [("as published", gold), *right]), (False, wrong)]:
            for kind, answer in cases:
                if answer not in seen:
                    seen.add(answer)
                    case = {"row": row, "kind": kind, "gold": gold, "answer": answer, "meant": meant}
                    print(json.dumps({**case, "accepted": verify(parsed, read(answer))}), flush=True)


main()
