"""Trying the table of wrong models on a failure, and the models that suit every operation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import HALVES, Array, log_softmax, own_roundoff, rounded
from ..core.call import Call
from ..core.case import Case
from ..core.checks import Checks, Run, WrongModel, gradient_is
from ..core.traits import Recipe
from ..core.trial import Trial
from ..core.verdict import Cause
from ..core.words import joined
from .experiments import Experiments
from .minimise import Conditions

MOST_VALUES = 2**23  # a model may cost a whole gradient in float64
_COARSER = {
    "float64": ("float32", "float16", "bfloat16"),
    "float32": ("float16", "bfloat16"),
    "float16": ("float16", "bfloat16"),  # half input is expected to be summed in float32
    "bfloat16": ("bfloat16",),
}


def witnesses(experiments: Experiments, conditions: Conditions, telling_traits: bool) -> list[Trial]:
    """The smallest failure, and the answers to inputs like it, so that no model fits by chance.

    Those inputs have other seeds, and the operation's telling sizes. With `telling_traits` they also have those,
    both with and without the traits that the failure needs.
    """
    trial, telling = conditions.trial, experiments.caller.checks.telling
    recipe = conditions.recipe or Recipe.like(trial.call.case)
    bounded = [each.axis for each in conditions.boundaries if not each.is_slight]
    larger = {axis: max(size, recipe.sizes[axis]) for axis, size in telling.sizes.items() if axis not in bounded}
    with_traits = [telling.traits, (*telling.traits, *recipe.traits)] if telling_traits else [recipe.traits]
    others = [experiments.about] if conditions.recipe is None else []
    for each in (recipe, *(replace(recipe.at(larger), traits=tuple(dict.fromkeys(traits))) for traits in with_traits)):
        others += [experiments.run(replace(each, seed=each.seed + step)) for step in (1, 2)]
    alike = [each for each in (trial, *others) if each.failure == trial.failure or each.right]
    return [each for each in dict.fromkeys(alike) if each.call.case.values.size <= MOST_VALUES]


def fitting_model(
    experiments: Experiments, conditions: Conditions, is_named: bool
) -> tuple[WrongModel | None, list[Trial]]:
    """The first wrong model that fits a failure, if any does, and the trials that it was held to.

    The telling traits may bring out a second fault, so the exact models get another try without those.
    is_named: the conditions give a cause already, so that a loose model would say less.
    """
    checks, run = experiments.caller.checks, experiments.run
    for telling_traits in (True, False):
        trials = witnesses(experiments, conditions, telling_traits)
        if not (failed := [each for each in trials if each.failed]):
            break
        loose = loose_models(checks, failed, run) if telling_traits and not is_named else ()
        for model in itertools.chain(exact_models(checks, failed, run, conditions), loose):
            # One that stands for other settings must fit the right answers too.
            if all(map(model.fits, trials if model.settings else failed)):
                return model, trials
    return None, []


def exact_models(checks: Checks, trials: Sequence[Trial], run: Run, conditions: Conditions) -> Iterator[WrongModel]:
    """Those that say more than the conditions do."""
    yield from checks.wrong_models(trials, run)
    if trials[0].call.case.variants and not conditions.needs_a_size:
        yield from _another_variant(checks, trials)
    if all(trait.usual for trait in conditions.traits) and (rows := _swapped_rows(trials[0])):
        said = "Row {} gets the answer that belongs to row {}.".format(*rows)
        yield WrongModel(Cause.ROW_DUPLICATION, said, _swapped_rows)


def loose_models(checks: Checks, trials: Sequence[Trial], run: Run) -> Iterator[WrongModel]:
    """Those that many faults mimic, as a gradient of 0 beyond some size fits one factor. They are tried last."""
    trial = trials[0]
    if trial.failure.in_gradient and (factor := _gradient_factor(trial)) is not None:
        first = trial.call.case.operation.outputs[0]
        right = f"the {first.noun} {first.verb} right."
        size = f"{factor:.6g} times the true one" if factor else "zero"
        yield WrongModel(
            Cause.GRADIENT_SCALE,
            f"The whole gradient is {size}; {right}",
            lambda each: gradient_is(each, each.gradient.exact, factor),
        )
        said = f"The whole gradient is a multiple of the true one, by a factor that depends on the input; {right}"
        yield WrongModel(Cause.GRADIENT_SCALE, said, lambda each: _gradient_factor(each) is not None)
    if not trial.call.case.variants:
        yield from _another_variant(checks, trials)
    yield from _low_precision(checks, trial, run)


def _another_variant(checks: Checks, trials: Sequence[Trial]) -> Iterator[WrongModel]:
    case, changes = trials[0].call.case, checks.other_variant(trials)
    if changes.keys() & set(case.variant_names()):
        theirs, ours = (joined(f"{name} = {each[name]}" for name in changes) for each in (changes, case.settings))
        said = f"It computes the answer for {theirs}, but was checked for {ours}."
        yield WrongModel(Cause.OTHER_VARIANT, said, partial(is_right_with, changes), changes)


def is_right_with(settings: dict[str, object], trial: Trial) -> bool:
    """Whether the outputs would be right if the case had these settings, or its sizes do not allow them."""
    try:
        case = trial.call.case.with_settings(settings)
    except ValueError:
        return True
    return not trial.as_answer_to(trial.call.on(case.with_values(trial.call.case.values))).failed


def _swapped_rows(trial: Trial) -> tuple[int, int] | None:
    """The first wrong row, and another row whose answer it got. Those at a power of two from it are tried."""
    case, blamed = trial.call.case, trial.failure.output
    first, row = case.operation.outputs[0].name, trial.samples[0] if trial.samples else 0
    if not (blamed and trial.parts[first].observed.shape and trial.parts[first].ratios[row].max() > 1):
        return None
    rows, watched = range(case.batch_size), [first] if blamed.dependent else [first, blamed.name]
    nearby = [*(row + sign * 2**power for power in range(12) for sign in (-1, 1)), 0]
    for other in dict.fromkeys(each for each in nearby if each in rows and each != row):
        parts = trial.as_answer_to(trial.call.on(case.take(other if each == row else each for each in rows))).parts
        if all(parts[name].ratios[row].max() <= 1 for name in watched):
            return row, other
    return None


def _gradient_factor(trial: Trial) -> float | None:
    """The factor, fitted by least squares, that brings the whole gradient inside twice its budget, if any does."""
    part = trial.gradient
    counted = np.isfinite(part.expected)
    expected, observed = part.expected[counted], part.observed[counted]
    if not np.isfinite(observed).all() or np.count_nonzero(np.abs(expected) > 4 * part.budgets[counted]) < 2:
        return None
    factor = float(np.vdot(expected, observed) / np.vdot(expected, expected))
    stands_out = abs(factor - 1) * np.abs(expected).max() > 4 * np.abs(observed - factor * expected).max()
    return factor if stands_out and gradient_is(trial, part.exact, factor) else None


def _low_precision(checks: Checks, trial: Trial, run: Run) -> Iterator[WrongModel]:
    """A coarse budget swallows most faults, so the error must also behave like rounding: no steady sign or pattern."""
    case, blamed, rng = trial.call.case, trial.failure.output, np.random.default_rng(0)
    assert blamed
    name = case.operation.outputs[0].name if blamed.discrete else blamed.name
    if not (trial.parts[name].outside and _fits_budget_of("bfloat16", trial)):
        return
    runs = [trial, *(run(_nudged(trial.call, rng, 0.3)) for _ in range(11))]
    nudged = [run(_nudged(each.call, rng, 0.02)) for each in runs]
    if sum(each.failed for each in runs) < 4 or not all(name in each.parts for each in runs + nudged):
        return
    before, after = ([_residual(each, name) for each in group] for group in (runs, nudged))
    erratic = np.median([np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-300) for a, b in zip(before, after)]) > 0.35
    signs = np.sign([(error * np.nan_to_num(each.parts[name].expected)).sum() for error, each in zip(before, runs)])
    for dtype in _COARSER[case.dtype]:
        fits = partial(_fits_budget_of, dtype)
        if all(map(fits, runs)) and (erratic or (abs(signs.mean()) < 0.7 and dtype != "bfloat16")):
            rounding = _what_is_rounded(runs, name, dtype)
            said = f"{trial.failure.complaint} by an error that behaves like rounding: {rounding}."
            yield WrongModel(Cause.LOW_PRECISION, said, partial(_fits_budget_of, "bfloat16"))


def _fits_budget_of(dtype: str, trial: Trial) -> bool:
    return not Trial.of(
        trial.call, trial.result, replace(trial.terms, roundoff=own_roundoff(dtype)), trial.exact
    ).failed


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


def _nudged(call: Call, rng: np.random.Generator, size: float) -> Call:
    """The call with noise on its scores."""
    values = call.case.values.astype(float)
    return call.on(with_row_sums(call.case, values + size * rng.standard_normal(values.shape), values))


@np.errstate(all="ignore")
def with_row_sums(case: Case, values: Array, *like: Array, share: float = 0) -> Case:
    """The case with other values. Each row keeps the logsumexp that it has in `like`, so log-probs stay log-probs.

    share: with two arrays in `like`, how far that lies from the first's towards the second's.
    """
    first, last = (np.logaddexp.reduce(each, -1, keepdims=True) for each in (like[0], like[-1]))
    return case.with_values(log_softmax(values) + first + share * (last - first))


def _residual(trial: Trial, name: str) -> Array:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(trial.parts[name].observed - trial.parts[name].expected, posinf=0, neginf=0)
