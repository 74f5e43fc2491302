"""Calling a kernel, in place or in a child process.

The child may be another environment, so `invoke`, `shipping` and `child` need only numpy and Python 3.8.
"""
