"""Heatmaps of a table, and of where one output is wrong."""

from .report.error_map import error_map
from .report.heatmap import heatmap
from .report.pictures import png

__all__ = ["error_map", "heatmap", "png"]
