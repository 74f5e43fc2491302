"""Heatmaps of a table, and of where one output is wrong."""

from .publish.error_map import error_map
from .publish.heatmap import heatmap
from .publish.pictures import png

__all__ = ["error_map", "heatmap", "png"]
