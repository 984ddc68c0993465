"""The calculator that both trainers call in the workload `tools`."""

import re
from typing import Any


def calculate(expression: str) -> Any:
    """Evaluates arithmetic.

    Args:
        expression: The expression.
    """
    if not re.fullmatch(r"[\d\s.+\-*/()]+", expression) or "**" in expression:
        raise ValueError("Use only numbers, + - * / and brackets.")
    return eval(expression)
