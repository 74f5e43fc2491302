"""Experiments that suit every operation. Each returns its evidence, or "" if it does not hold."""

from dataclasses import replace

import numpy as np

from ..arrays import SPACING, log_softmax
from ..operation import Call, Case, batch_size, with_values
from ..trial import Trial
from .lab import NOT_NUMERICAL, Lab, went_wrong

REPEATS = 16


def failure_rate(lab: Lab, trial: Trial) -> tuple[int, int, bool]:
    """Of some repeats on dirty memory: how many failed, how many there were, and whether any differed."""
    count = 2 if trial.result.fatal else 4 if trial.result.seconds > 0.25 else REPEATS
    runs = [lab.run(replace(trial.call, repeats=1, dirt=index)) for index in range(count)]
    runs = [run for run in runs if run.verdict != "not-run"]
    return sum(run.failed for run in runs), len(runs), any(lab.differ(trial, run) for run in runs)


def row_duplication(lab: Lab, trial: Trial) -> str:
    batch, symptom = batch_size(trial.call.case), trial.judgement.symptom
    if not 2 <= batch <= 16 or symptom in NOT_NUMERICAL or not trial.parts[lab.op.parts[0]].observed.ndim:
        return ""
    row = trial.judgement.samples[0]
    for other in sorted(set(range(batch)) - {row}, key=lambda each: abs(each - row)):
        swapped = trial.call.case.take([other if each == row else each for each in range(batch)])
        judged = lab.rejudge(trial, replace(trial.call, case=swapped))
        first = judged.parts[lab.op.parts[0]].ratios[row]
        ids = judged.parts["id"].ratios[row] if symptom == "id" else 0
        if trial.parts[lab.op.parts[0]].ratios[row].max() > 1 and np.max(first) <= 1 and np.max(ids) <= 1:
            return f"Row {row} gets the answer that belongs to row {other}."
    return ""


def batch_dependence(lab: Lab, trial: Trial) -> str:
    call, batch = trial.call, batch_size(trial.call.case)
    if not 2 <= batch <= 16:
        return ""
    alone = [
        replace(call, case=call.case.take([n]), weights=call.weights and call.weights[n : n + 1]) for n in range(batch)
    ]
    if not all(lab.cures(trial, each) for each in alone):
        return ""
    return f"{went_wrong(trial)} in a batch of {batch}, and each of its samples is right alone."


def low_precision(lab: Lab, trial: Trial) -> str:
    """A coarse budget swallows most faults, so the error must also behave like rounding: no steady sign or pattern."""
    name = trial.judgement.symptom
    if name in NOT_NUMERICAL:
        return ""
    name = lab.op.parts[0] if name == "id" else name
    if not trial.parts[name].outside:  # coarse arithmetic would show in the weights of the wrong ids too
        return ""
    rng = np.random.default_rng(0)
    runs = [lab.run(call) for call in (Call(trial.call.case), *map(lab.plain, range(11)))]
    if sum(run.failed for run in runs) < 4:  # it shows only on input like this one
        jittered = [_nudged(trial.call.case, rng, 0.3) for _ in range(11)]
        runs = [trial] + [lab.run(Call(case)) for case in jittered]
    nudged = [lab.run(Call(_nudged(run.call.case, rng, 0.02))) for run in runs]
    if sum(run.failed for run in runs) < 4 or not all(name in run.parts for run in runs + nudged):
        return ""
    before, after = ([_residual(run, name) for run in group] for group in (runs, nudged))
    change = np.median([np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-300) for a, b in zip(before, after)])
    signs = np.sign([(residual * np.nan_to_num(run.parts[name].expected)).sum() for residual, run in zip(before, runs)])
    for dtype in ("float32", "float16", "bfloat16")[lab.dtype != "float64" :]:
        fits = all(lab.rejudge(run, run.call, SPACING[dtype][0] / 2).symptom == "" for run in runs)
        if fits and (change > 0.35 or dtype != "bfloat16" and abs(signs.mean()) < 0.7):
            return f"{went_wrong(trial)} by an error that behaves like rounding and fits the budget of {dtype}."
    return ""


def _nudged(case: Case, rng: np.random.Generator, size: float) -> Case:
    values = case.values.astype(float)
    moved = values + size * rng.standard_normal(values.shape)
    with np.errstate(all="ignore"):  # each row keeps its logsumexp, so log-probabilities stay what they are
        return with_values(case, log_softmax(moved) + np.logaddexp.reduce(values, -1, keepdims=True))


def _residual(trial: Trial, name: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(trial.parts[name].observed - trial.parts[name].expected, posinf=0, neginf=0)
