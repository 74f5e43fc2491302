"""Where in its outputs one call is wrong."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..core.arrays import Array
from ..core.trial import Trial
from .pictures import RATIO_CAPTION, RATIO_COLOURS, RATIO_SCALE, Picture, as_text, colour_bar

OF_A_FINDING = "Where is the error, on the smallest failing input?"


def error_map(trial: Trial, title: str = "Where is the error?") -> Figure:
    """From the result of `run`: error / budget for each sample, and across the gradient of the worst one.

    Where a sample has no gradient of two axes or more, the second panel has one output of every sample.
    """
    if not trial.parts:
        raise ValueError(f"there is no output to draw: the verdict is {trial.verdict} ({trial.detail})")
    case, colours = trial.call.case, ScalarMappable(LogNorm(*RATIO_SCALE), RATIO_COLOURS.with_extremes(bad="#ccc"))
    outputs = [output for output in case.operation.outputs if output.name in trial.parts]
    ratios = [  # batch first
        np.moveaxis(np.atleast_1d(trial.parts[output.name].ratios), output.axes.index(case.batch_name), 0)
        for output in outputs
    ]
    batch, samples = max(map(len, ratios)), case.batch_name.replace("batch", "sample")
    worst = np.array([np.resize(np.fmax.reduce(each.reshape(len(each), -1), 1), batch) for each in ratios]).T

    figure = Picture((5.6, 2.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(1, 2))
    _image(left, worst, colours, "output", samples, "largest error")
    left.set_xticks(range(len(outputs)), [output.name for output in outputs])
    if case.operation.differentiable and outputs[-1].gradient and len(case.axes) > 2:
        sample = int(np.nan_to_num(worst[:, -1]).argmax())
        across, down, *_ = (axis.removesuffix(" + 1") for axis in outputs[-1].axes if axis != case.batch_name)
        shown = ratios[-1][sample]
        plane = np.fmax.reduce(shown.reshape(*shown.shape[:2], -1), -1)
        _image(right, plane.T, colours, across, down, f"{outputs[-1].noun} of sample {sample}")
    else:
        blamed = outputs.index(trial.failure.output) if trial.failure.output in outputs else 0
        blamed = -1 if ratios[blamed].ndim == 1 else blamed  # the first panel has all of such an output
        across = outputs[blamed].axes[-1] if outputs[blamed].gradient else "position"
        _image(right, ratios[blamed].reshape(len(ratios[blamed]), -1), colours, across, samples, outputs[blamed].noun)
    colour_bar(figure, [left, right], colours, "error ÷ budget\n(grey: not judged)", True)
    figure.suptitle(as_text(title), size=10, weight="bold")
    figure.caption = RATIO_CAPTION
    return figure


def _image(axes: Axes, ratios: Array, colours: ScalarMappable, across: str, down: str, title: str) -> None:
    height, width = ratios.shape
    for axis, size in enumerate(ratios.shape):  # keep the worst of each block, so that one bad element stays visible
        ratios = np.fmax.reduceat(ratios, np.unique(np.linspace(0, size, 60 + 90 * axis, False).astype(int)), axis)
    pixels = colours.to_rgba(np.ma.masked_invalid(np.clip(ratios, *RATIO_SCALE)))
    axes.imshow(pixels, aspect="auto", interpolation="nearest", extent=(-0.5, width - 0.5, height - 0.5, -0.5))
    axes.set(xlabel=across, ylabel=down)
    axes.set_title(title, size=9)
    for side in (axes.xaxis, axes.yaxis):
        side.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
