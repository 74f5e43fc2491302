"""Arrays as Python source, given `inf` and `nan`."""

from typing import Any

import numpy as np

FEW = 8  # how many expected values a reproducer spells out


def _nested(values: Any, number: Any) -> str:
    return f"[{', '.join(_nested(item, number) for item in values)}]" if np.ndim(values) else number(values)


def literal(values: Any) -> str:
    """Exactly: the shortest digits that give the same value in its own dtype."""
    return _nested(np.asarray(values), lambda value: str(value + value.dtype.type(0)))


def rough(tolerances: Any) -> str:
    """To two digits, never rounded down."""
    return _nested(np.asarray(tolerances), lambda value: f"{value * 1.05:.2g}")
