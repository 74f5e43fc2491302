"""What the opening cell of every notebook calls, including those that people have saved. It must stay at this path."""

from ..notebook.colab import install_missing

__all__ = ["install_missing"]
