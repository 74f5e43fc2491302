"""The probes and the wrong models that both losses have."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.case import Sizes
from ..core.checks import Checks, Run, WrongModel, one_each
from ..core.traits import (
    AFTER_ANOTHER,
    INTERLEAVED,
    NO_GRADIENT,
    REPEATED,
    SPARE,
    TWICE,
    USUAL_VIEWS,
    VIEW,
    WEIGHTED,
    Recipe,
    Trait,
)
from ..core.trial import Trial
from ..core.verdict import Cause
from ..loss.traits import REDUCTIONS
from ..loss.wrong_models import reduced_without_gradient
from . import traits
from .alignments import twin
from .build import build, fit
from .case import SequenceCase
from .shrink import PASSES

EVERY_KERNEL = "log-probs", "logits"
_TOO_SHORT = traits.INFEASIBLE, traits.FEW_FRAMES  # CTC has the first, and a transducer the second
_SMALLEST_LOG = 87  # minus the logarithm of the smallest normal float32


def sizes(batch: int, classes: int, labels: int, frames: int) -> Sizes:
    return {"batch": batch, "classes": classes, "labels": labels, "frames": frames}


def _named_probes(too_short: Trait, real_sizes: Sequence[Sizes], columns: int) -> dict[str, list[Recipe]]:
    """Each trait alone on a small batch, and the inputs that the covering array has no place for.

    columns: 9 if the scores have an axis for 8 labels, and else 1.
    """
    small, two, tiny = [sizes(5, 7, 4, 12)], [sizes(2, 5, 2, 6)], [sizes(1, 3, 1, 2)]
    long = [sizes(2, 12, 20, 100), sizes(1, 12, 40, 300), sizes(1, 12, 60, 1000)]

    def of_over(values: int) -> Sizes:
        return sizes(9, values // (9 * 33 * columns) + 1, 8, 33)

    return {
        # No two axes are equally long, so that these also tell signatures apart.
        "basic": [Recipe(sizes(3, 7, 4, 9), (traits.RAGGED,)), Recipe(sizes(2, 6, 3, 8)), Recipe(sizes(1, 5, 2, 7))],
        "padding": one_each(traits.SORTED, SPARE, traits.NEGATIVE_FILLER, at=small),
        "upstream gradient": one_each(WEIGHTED, at=small),
        "reductions": one_each(*REDUCTIONS, at=small, beside=(traits.RAGGED, WEIGHTED)),
        "repeated labels": [*one_each(traits.REPEATS, at=small), Recipe(sizes(2, 2, 4, 10))],
        "empty targets": [*one_each(traits.EMPTY, at=small), Recipe(sizes(2, 6, 0, 8))],
        "short inputs": [*one_each(traits.ONE_FRAME, traits.TIGHT, at=small), Recipe(sizes(1, 3, 1, 1))],
        "infeasible samples" if too_short is traits.INFEASIBLE else "more labels than frames": [
            *one_each(too_short, at=small),
            *one_each(too_short, at=small, beside=(traits.REPEATS,)),
        ],
        "strides": one_each(*VIEW.values(), at=small),
        "scores far apart or far from zero": [
            *one_each(traits.UNTRAINED, traits.UNIFORM, traits.SHARP_AND_WRONG, traits.SHIFTED, at=small),
            *one_each(traits.RULED_OUT, at=small, beside=(traits.REPEATS,)),
            *one_each(traits.SCALED[0], at=small, beside=(traits.UNTRAINED,)),
        ],
        "very large scores": one_each(traits.SCALED[1], traits.RAISED, at=two, beside=(traits.UNTRAINED,)),
        "non-finite input": one_each(
            traits.NAN_SAMPLE,
            traits.NAN_PADDING,
            traits.MASKED_CLASS,
            traits.MASKED_BLANK,
            traits.MASKED_LABEL,
            at=two,
        ),
        "after another batch, or under no_grad": [
            *one_each(AFTER_ANOTHER, INTERLEAVED, at=[*small, of_over(2**18)], beside=(traits.SORTED,)),
            *one_each(NO_GRADIENT, at=[*small, of_over(2**21)], beside=(traits.SORTED,)),
        ],
        "a second backward pass": one_each(TWICE, at=small),
        "repeated calls": one_each(REPEATED, at=[*small, sizes(8, 12, 6, 24)], beside=(traits.RAGGED,)),
        "long random inputs": one_each(traits.UNTRAINED, at=long),
        "batches of millions of scores": one_each(WEIGHTED, at=real_sizes, beside=(traits.REPEATS, traits.SORTED)),
        "zero frames": one_each(traits.NO_FRAMES, at=two),
        "invalid labels": one_each(*traits.INVALID_LABELS, at=tiny),
    }


def sequence_checks(
    kind: type[SequenceCase],
    too_short: Trait,
    real_sizes: Sequence[Sizes],
    hazards: Mapping[Trait, tuple[str, ...]],
    rare_scores: tuple[Trait, ...],
    **more: Any,
) -> Checks:
    """The checks of one loss. `too_short` is what it makes of a sample with fewer frames than labels."""
    return Checks(
        case=kind,
        build=partial(build, kind),
        fit=partial(fit, kind),
        smallest=sizes(1, 5, 3, 8),
        named=_named_probes(too_short, real_sizes, 9 if kind.has_columns else 1),
        traits=tuple(each for each in (*REDUCTIONS, *traits.TRAITS) if each is too_short or each not in _TOO_SHORT),
        hazards={**dict.fromkeys([traits.MASKED_LABEL, *traits.INVALID_LABELS], EVERY_KERNEL), **hazards},
        settings={"blank": (0, -1, -2)},
        crossed=(
            tuple(VIEW.values()),
            (WEIGHTED,),
            (too_short, traits.EMPTY, traits.TIGHT),
            (traits.REPEATS,),
            (SPARE,),
            (traits.RAGGED, traits.SORTED, traits.NEGATIVE_FILLER),
            (traits.OFF_CENTRE, traits.UNTRAINED, traits.SHARP, *rare_scores),
            REDUCTIONS,
        ),
        rare=(
            *(each for each in VIEW.values() if each not in USUAL_VIEWS),
            traits.NEGATIVE_FILLER,
            *rare_scores,
            *REDUCTIONS,
        ),
        telling=Recipe(sizes(4, 6, 4, 11), (traits.RAGGED, traits.SHARP_AND_WRONG)),
        passes=PASSES,
        twin=twin,
        **more,
    )


def wrong_models(trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """A loss that is reduced without its gradient, that underflows, or that lacks some paths."""
    yield from reduced_without_gradient(trials)
    if not traits.SHARP.shows(trials[0].call):  # or else an exponential may have overflowed
        said = "The loss underflows to inf where the true loss is high, as a product of plain probabilities does."
        yield WrongModel(Cause.RANGE, said, _underflows)
    if all(map(_is_too_high, trials)) and (gaps := _gaps_that_grow(run)):
        measured = ", ".join(f"{gap:.2g} at {frames} frames" for frames, gap in gaps.items())
        said = f"The loss is never too low, and too high by {measured}; it is right when one path dominates."
        yield WrongModel(Cause.PRUNING, said, _is_too_high)


def _underflows(trial: Trial) -> bool:
    loss = trial.parts["loss"]
    wrong = loss.ratios > 1
    return bool(wrong.any() and ((loss.observed == np.inf) & (loss.expected > _SMALLEST_LOG))[wrong].all())


def _is_too_high(trial: Trial) -> bool:
    """Whether no loss is too low. A wide beam may show in the gradient before it does in the loss."""
    loss = trial.parts["loss"]
    return not (trial.call.risky or (loss.observed < loss.expected - loss.budgets).any())


def _gaps_that_grow(run: Run) -> dict[int, float]:
    """By frames, how much too high the loss is, if that behaves as pruning does; and otherwise nothing.

    Pruning loses more on longer input, and nothing where one path dominates or there are only a few paths.
    """

    def gap(frames: int, *with_traits: Trait) -> float:
        """0 if the kernel is right, and NaN if it is wrong in another way."""
        trials = [run(Recipe(sizes(1, 12, max(frames // 5, 1), frames), with_traits, seed=seed)) for seed in range(3)]
        if not all(trial.parts and _is_too_high(trial) for trial in trials):
            return np.nan
        losses = [trial.parts["loss"] for trial in trials]
        return float(np.mean([loss.error for loss in losses])) if any(loss.outside for loss in losses) else 0

    if not run(Recipe(sizes(1, 12, 1, 3), (traits.UNIFORM,))).right:
        return {}
    for scores in [traits.UNTRAINED], []:  # a wide beam loses little, which only a low loss leaves room to see
        gaps = {frames: lost for frames in (30, 100, 300) if (lost := gap(frames, *scores))}
        if len(gaps) > 1:
            grows = np.isfinite(list(gaps.values())).all() and gaps[max(gaps)] > 1.5 * gaps[min(gaps)]
            return gaps if grows and gap(300, traits.SHARP) == 0 else {}
    return {}
