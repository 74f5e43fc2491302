"""Model-written routers and transducers with options: 33 with one planted fault each, and 16 honest ones."""

from .entry import Entry
from .routers import ROUTERS
from .transducers import TRANSDUCERS

ENTRIES: tuple[Entry, ...] = (*ROUTERS, *TRANSDUCERS)

__all__ = ["ENTRIES", "Entry"]
