"""What is amiss with a user's own batch of frames and labels, and why its loss is NaN, inf, zero or negative."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.arrays import HALVES, TooLarge
from ..core.checks import Advice
from ..core.trial import Trial
from ..core.verdict import Cause
from .case import SequenceCase

Choices = Mapping[str, str] | None
_MASKED = -1e4  # a score this low stands for -inf
_MOST_SAMPLES = 3  # that are named for one mistake


def advice(case: SequenceCase, choices: Choices = None, trial: Trial | None = None) -> list[Advice]:
    """The mistakes that show in the input, or else those that show in its true loss.

    choices: of the kernel's signature. Without them, the advice is for torch's own kernel.
    trial: of the kernel on this very case, if it has run.
    """
    log_probs = takes_log_probs(case, choices, trial)
    found = [*_too_short(case, trial), *_not_finite(case), *_masked_labels(case), *_wrong_kind(case, log_probs)]
    if found or (choices and not trial):
        return found
    try:
        exact = trial.exact if trial else case.operation.reference(case)
        if case.takes_log_probs and case.meant_as_log_probs and not log_probs:  # the kernel's loss is of their softmax
            exact = case.operation.reference(case.with_scores_called("logits"))
    except TooLarge:
        return []
    return [*_infinite(case, exact), *_near_zero(case, exact)]


def takes_log_probs(case: SequenceCase, choices: Choices, trial: Trial | None) -> bool:
    """Whether the kernel applies no softmax of its own. An older `watch` noted that only in `params`."""
    if choices is None or (case.holds_logits and case.takes_log_probs):
        return case.takes_log_probs or case.params.get("fused_log_softmax") is False
    return choices["scores"] == "log-probs" and not (trial and Cause.HIDDEN_SOFTMAX in trial.conventions)


def _too_short(case: SequenceCase, trial: Trial | None) -> Iterator[Advice]:
    short = np.flatnonzero(case.frames < case.frames_needed)
    for sample in short[:_MOST_SAMPLES]:
        frames, labels, needed = case.frames[sample], case.target_lengths[sample], case.frames_needed[sample]
        why = ", with blanks between equal labels" if needed > max(labels, 1) else ""
        text = f"Sample {sample} has too few frames: {frames}, where its {labels} labels need {needed}{why}."
        text += " Its true loss is inf."
        if sample == short[0]:
            count = f"{len(short)} such samples" if short[1:].size else "such samples"
            text += f" Leave out {count}, or subsample less. {_fate(case, trial)}".rstrip()
        yield Advice(text, Cause.INFEASIBLE)


def _fate(case: SequenceCase, trial: Trial | None) -> str:
    """What the kernel makes of a sample that has no alignment."""
    conventions, options = (trial.conventions, trial.result.options) if trial else ({}, {})
    if Cause.ZERO_INFINITY in conventions or {**case.params, **options}.get("zero_infinity"):
        return (
            "zero_infinity only hides the problem: the sample gets a loss of 0 and no gradient, so it is never learnt."
        )
    if Cause.SENTINEL in conventions:
        return "This kernel gives such a sample a large finite loss, which swamps the other samples."
    if case.has_columns:
        return ""
    return "With torch's loss its gradient is NaN. zero_infinity=True makes that 0, but the sample is never learnt."


def _not_finite(case: SequenceCase) -> Iterator[Advice]:
    highest = case.scores.max(-1)
    without_softmax = np.isnan(highest) if case.meant_as_log_probs else ~np.isfinite(highest)
    if len(places := np.argwhere(~(highest < np.inf) & case.live)):
        sample, frame, *_ = place = tuple(places[0])
        yield Advice(
            f"Sample {sample} already holds {case.scores[place].max()} in frame {frame}, before the kernel sees it. "
            "So look at an earlier step, whose gradient may have spoilt the weights, or for an overflow in the model.",
            Cause.NON_FINITE_INPUT,
        )
    elif len(places := np.argwhere(without_softmax & ~case.live)):
        sample, frame, *_ = place = tuple(places[0])
        yield Advice(
            f"The padding of sample {sample} holds {highest[place]} in frame {frame}. The loss ignores it, but a "
            "softmax's backward pass makes a NaN gradient of it. Fill the padding of the logits with 0.",
            Cause.NON_FINITE_INPUT,
        )


def _masked_labels(case: SequenceCase) -> Iterator[Advice]:
    if not (case.scores <= _MASKED).any():
        return
    for sample in np.flatnonzero(case.frames):
        best = case.scores[sample][case.live[sample]].max(0)
        if masked := [label for label in case.targets[sample][case.labelled[sample]] if best[label] <= _MASKED]:
            said = f"The target of sample {sample} uses class {masked[0]}, which is masked out."
            yield Advice(f"{said} So its loss is huge or inf; unmask the class, or mend the target.", Cause.RANGE)
            return


def _wrong_kind(case: SequenceCase, takes_log_probs: bool) -> Iterator[Advice]:
    """Scores that were saved as logits are no mistake: the log-softmax was still to come."""
    sample = int(case.frames.argmax())
    rows = case.scores[sample][case.live[sample]].astype(float)
    if len(rows) and rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=0.02):
        text = "The scores are probabilities: they sum to 1 over the classes. Take their logarithm, with log_softmax."
        yield Advice(text, Cause.RANGE)
    elif case.meant_as_log_probs and takes_log_probs and (gap := case.normalisation_gap) > 0.05:
        said = f"log_probs are not normalised (a frame's logsumexp is off by {gap:.3g})"
        if axis := _normalised_axis(case):
            yield Advice(f"{said}: they sum to 1 over the {axis}. Take log_softmax over the last axis.", Cause.RANGE)
        else:
            remedy = "Apply log_softmax over the classes first, or the loss can even be negative."
            yield Advice(f"{said}: they look like logits. {remedy}", Cause.RANGE)


def _normalised_axis(case: SequenceCase) -> str:
    """The axis that a log-softmax was taken over by mistake, or ""."""
    for position, name in enumerate(("batch", "frames")):
        with np.errstate(all="ignore"):
            if np.allclose(np.exp(case.scores[..., 0].astype(float)).sum(position), 1, atol=0.02):
                return name
    return ""


def _infinite(case: SequenceCase, exact: Any) -> Iterator[Advice]:
    if (infinite := exact.loss == np.inf).any():
        yield Advice(
            f"Every alignment of sample {infinite.argmax()} crosses a score of -inf, so its true loss is inf. "
            "log(softmax(x)) underflows like that; use log_softmax, and mask with a finite number.",
            Cause.NON_FINITE_INPUT,
        )
    largest = np.nan_to_num(exact.loss, posinf=0).max()
    if case.dtype == "float16" and largest > np.finfo(np.float16).max:
        yield Advice(f"A true loss of {largest:.4g} is inf in float16. Compute the loss in float32.")


def _near_zero(case: SequenceCase, exact: Any) -> Iterator[Advice]:
    """A loss cannot be negative if its frames sum to 1, but they do so only up to rounding."""
    sample = int(np.where(case.frames > 0, exact.loss, np.inf).argmin())
    loss, budget = exact.loss[sample], exact.loss_budget[sample]
    if loss < -budget:
        why = (
            f"they were rounded to {case.dtype}" if case.dtype in HALVES else "of an approximation or an added epsilon"
        )
        yield Advice(
            f"The true loss of sample {sample} is {loss:.3g}. It is negative since its frames sum to a little over 1, "
            f"as they do because {why}. Take log_softmax in float32, and pass that on unchanged."
        )
    elif loss < budget and case.frames[sample]:
        yield Advice(
            f"The true loss of sample {sample} is {loss:.2g}, and rounding can move it by {budget:.2g}. "
            "So it may come out as 0 or slightly negative, which is harmless: the sample is learnt.",
            amiss=False,
        )
