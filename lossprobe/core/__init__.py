"""What every layer is made of: cases, operations, the judge and its verdicts. It knows no operation by name.

A child process imports `kernel`, `layouts` and `result`, so those three need only numpy and Python 3.8.
"""
