"""A check, in four steps. Plain data comes out.

discover   works out how the kernel wants to be called.
screen     runs the probes. Their outcomes alone decide the verdict, in `outcome.verdict`.
explain    groups the failures into faults, and names each one's cause by experiment. `limits` does so for refusals.
shrink     finds each fault's smallest input, for `findings` to write down.
"""
