"""Calling a kernel, in place or in a child process. It judges nothing.

The child may be another environment, so every file here but `runner`, `worker` and `processes` needs only numpy and
Python 3.8.
"""
