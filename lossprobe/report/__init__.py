"""What is handed over: the wording of a report, its pictures, the bug report and its reproducers."""
