"""Turns on Triton's interpreter, which runs a kernel on CPU tensors. Import this before anything imports Triton.

It shows a kernel's indexing and logic, but not a GPU's rounding, its races, or how it orders NaN. With
TRITON_INTERPRET=0 and `--device cuda` the same wrappers launch the compiled kernels; that has not been tried.
"""

import os

INTERPRETED = os.environ.setdefault("TRITON_INTERPRET", "1") == "1"
