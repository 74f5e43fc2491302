"""Explanations that suit every operation. Each returns its evidence, or "" if it does not hold."""

from dataclasses import replace

import numpy as np

from ..core.arrays import HALVES, Array, log_softmax, own_roundoff, rounded
from ..core.call import Call
from ..core.case import Case
from ..core.checks import Experimenter, Explanation, Rank, Reach
from ..core.trial import Trial
from ..core.verdict import Cause

_MOST_SAMPLES = 16  # that are tried one by one
_COARSER = {
    "float64": ("float32", "float16", "bfloat16"),
    "float32": ("float16", "bfloat16"),
    "float16": ("float16", "bfloat16"),  # half input is expected to be summed in float32
    "bfloat16": ("bfloat16",),
}


def row_duplication(experiments: Experimenter, trial: Trial) -> str:
    """A wrong row's output is right for the input of another row."""
    case, blamed = trial.call.case, trial.failure.output
    first = case.operation.outputs[0].name
    if blamed is None or not trial.parts[first].observed.shape:
        return ""
    if case.batch_size > _MOST_SAMPLES:
        return experiments.abstain()
    row, rows = trial.judgement.samples[0], range(case.batch_size)
    if not trial.parts[first].ratios[row].max() > 1:
        return ""
    watched = [first] if blamed.dependent else [first, blamed.name]
    for other in sorted(set(rows) - {row}, key=lambda each: abs(each - row)):
        swapped = case.take(other if each == row else each for each in rows)
        parts = trial.as_answer_to(trial.call.on(swapped)).parts
        if all(parts[name].ratios[row].max() <= 1 for name in watched):
            return f"Row {row} gets the answer that belongs to row {other}."
    return ""


def batch_dependence(experiments: Experimenter, trial: Trial) -> str:
    """The samples are right in batches of their own. Of a large batch, only wrong ones are tried."""
    batch = trial.call.case.batch_size
    samples = range(batch) if batch <= _MOST_SAMPLES else trial.judgement.samples[:_MOST_SAMPLES]
    if not samples:
        return experiments.abstain()
    if batch == 1 or not all(experiments.cures(trial, trial.call.take([sample])) for sample in samples):
        return ""
    tried = (
        "each of its samples is" if len(samples) == batch else f"the {len(samples)} wrong samples that were tried are"
    )
    return f"{trial.failure.complaint} in a batch of {batch}, and {tried} right alone."


def low_precision(experiments: Experimenter, trial: Trial) -> str:
    """A coarse budget swallows most faults, so the error must also behave like rounding: no steady sign or pattern."""
    case, blamed = trial.call.case, trial.failure.output
    if blamed is None:
        return ""
    name = case.operation.outputs[0].name if blamed.discrete else blamed.name
    if not trial.parts[name].outside:  # coarse arithmetic would show in the weights of the wrong ids too
        return ""
    rng = np.random.default_rng(0)
    cases = [case, *(case.operation.plain_case(seed=seed) for seed in range(11))]
    runs = [experiments.run(Call(each)) for each in cases]
    if sum(run.failed for run in runs) < 4:  # it shows only on input like this one
        runs = [trial, *(experiments.run(Call(_nudged(case, rng, 0.3))) for _ in range(11))]
    nudged = [experiments.run(Call(_nudged(run.call.case, rng, 0.02))) for run in runs]
    if sum(run.failed for run in runs) < 4 or not all(name in run.parts for run in runs + nudged):
        return ""

    before, after = ([_residual(run, name) for run in group] for group in (runs, nudged))
    erratic = np.median([np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-300) for a, b in zip(before, after)]) > 0.35
    signs = np.sign([(residual * np.nan_to_num(run.parts[name].expected)).sum() for residual, run in zip(before, runs)])
    unbiased = abs(signs.mean()) < 0.7
    for dtype in _COARSER[case.dtype]:
        coarser = replace(trial.terms, roundoff=own_roundoff(dtype))
        fits = not any(Trial.of(run.call, run.result, coarser, run.exact).failed for run in runs)
        if fits and (erratic or (unbiased and dtype != "bfloat16")):
            rounding = _what_is_rounded(runs, name, dtype)
            return f"{trial.failure.complaint} by an error that behaves like rounding: {rounding}."
    return ""


def _what_is_rounded(runs: list[Trial], name: str, fitting: str) -> str:
    """The input, the output, or something in between, given the finest dtype whose budget the errors fit."""
    own = runs[0].call.case.dtype
    for dtype in reversed([each for each in _COARSER[own] if each != own]):
        inputs = [run.call.case.with_values(rounded(run.call.case.values, dtype)) for run in runs]
        if not any(run.as_answer_to(run.call.on(case)).parts[name].outside for run, case in zip(runs, inputs)):
            return f"it is right for its input rounded to {dtype}"
        outputs = [run.parts[name].observed for run in runs]
        if own not in HALVES and all(np.array_equal(rounded(each, dtype), each, equal_nan=True) for each in outputs):
            noun = next(each.noun for each in runs[0].call.case.operation.outputs if each.name == name)
            return f"every value of the {noun} is a {dtype} number, so at least the last step is rounded to that"
    if own in HALVES:
        return f"a sum or another intermediate seems to be kept in {fitting}, where float32 is usual"
    coarse = "float16 or bfloat16" if fitting == "float16" else fitting  # one rounding to either fits a sum's budget
    return f"a sum or another intermediate seems to be rounded to {coarse}"


def _nudged(case: Case, rng: np.random.Generator, size: float) -> Case:
    """With noise on its values. Each row keeps its logsumexp, so that log-probabilities stay what they are."""
    values = case.values.astype(float)
    moved = values + size * rng.standard_normal(values.shape)
    with np.errstate(all="ignore"):
        return case.with_values(log_softmax(moved) + np.logaddexp.reduce(values, -1, keepdims=True))


def _residual(trial: Trial, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(trial.parts[name].observed - trial.parts[name].expected, posinf=0, neginf=0)


ROW_DUPLICATION = Explanation(Cause.ROW_DUPLICATION, row_duplication, Rank.AFTER_FEATURES, Reach.BATCHES)
GENERAL = (
    ROW_DUPLICATION,
    Explanation(Cause.BATCH_DEPENDENCE, batch_dependence, Rank.AFTER_SIZES, Reach.BATCHES),
    Explanation(Cause.LOW_PRECISION, low_precision, Rank.AFTER_SIZES, Reach.ANY_INPUT),
)
