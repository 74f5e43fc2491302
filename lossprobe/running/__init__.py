"""Calling a kernel, in place or in a child process. It judges nothing.

The child may be another environment, so `child`, `devices`, `invoke`, `shipping` and `signatures` need only numpy and
Python 3.8.
"""
