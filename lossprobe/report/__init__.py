"""Pages and files to hand over: executed notebooks as HTML, and bug reports."""
