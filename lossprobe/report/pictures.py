"""What the pictures share. Figures are made without pyplot, so they need no display."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..core.privacy import scrub

# Blue inside the budget and orange beyond it, with a step between the two.
RATIO_COLOURS = LinearSegmentedColormap.from_list(
    "budget", [(0, "#f2f7fc"), (0.5, "#2171b5"), (0.5, "#fdd49e"), (0.75, "#ec7014"), (1, "#662506")], 512
)
RATIO_SCALE = 1e-4, 1e4
RATIO_CAPTION = (
    "Blue means that the error is only rounding, and orange or brown that it is larger. The budget is the largest "
    "error that rounding can cause."
)


class Picture(Figure):
    """A figure that a notebook shows by itself."""

    caption = ""  # what its colours mean, for a page to put under it

    def _repr_png_(self) -> bytes:
        return png(self)


def png(figure: Figure) -> bytes:
    """A figure as a PNG file's bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=96)
    return buffer.getvalue()


def as_text(text: object) -> str:
    """Text that matplotlib will not take for a formula, and that names nobody."""
    return scrub(str(text)).replace("$", r"\$")


def colour_bar(
    figure: Figure, panels: list[Axes], colours: ScalarMappable, label: str, ratio: bool, budgets: Sequence[float] = ()
) -> None:
    """Beside the panels. A bar of ratios marks the budget at 1; one of raw errors marks the range of `budgets`."""
    aspect = 5 * figure.get_figheight()
    bar = figure.colorbar(colours, ax=panels, extend="both" if ratio else "neither", aspect=aspect, pad=0.02)
    bar.minorticks_off()
    bar.ax.tick_params(labelsize=8)
    if ratio:
        bar.set_ticks([1e-4, 1e-2, 1, 1e2, 1e4], labels=["0.0001", "0.01", "1: budget", "100", "10,000"])
        bar.ax.axhline(1, color="black", lw=2)
    elif len(budgets):
        low, high = np.clip([min(budgets), max(budgets)], colours.norm.vmin, colours.norm.vmax)
        bar.ax.plot([0.5, 0.5], [low, high], "_-", color="#e66101", lw=2, mew=2, ms=10, clip_on=False)
        label += "\n(orange: the range of the budgets)"
    bar.set_label(label, size=9)
