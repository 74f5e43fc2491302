"""Which variant are a router's answers right for? The weights tell its scoring and scale, the ids its groups."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..core.trial import Trial
from .case import SCORINGS, Case
from .comparison import RoutingComparison

Changes = dict[str, Any]  # settings, as `supports` names them
_FEW = 32  # rows
_USUAL_CAPS = 0.0, 30.0, 50.0
_LEAST_SCALE = 1.05  # models scale up, so that any other factor is a plain fault


def case_of(trial: Trial) -> Case:
    return cast(Case, trial.call.case)


def comparison_of(trial: Trial) -> RoutingComparison:
    return cast(RoutingComparison, trial.comparison)


def some_rows(trial: Trial) -> Trial:
    """The trial of some wrong rows and of others from all over, without the gradient. It is quick to judge again."""
    spread = np.linspace(0, trial.call.case.batch_size - 1, _FEW).astype(int)
    rows = np.union1d(spread, np.array(trial.samples[:_FEW], int))
    result = replace(trial.result, outputs=tuple(output[rows] for output in trial.outputs), gradient=None)
    return Trial.of(trial.call.take(rows.tolist()), result, trial.terms)


def judged_with(trial: Trial, changes: Mapping[str, Any]) -> Trial | None:
    """The same outputs, judged with other settings; None if the sizes do not allow those."""
    try:
        return trial.as_answer_to(trial.call.on(case_of(trial).with_settings(changes)))
    except ValueError:
        return None


def _all_fit(trials: Sequence[Trial], changes: Changes, *parts: str) -> bool:
    """Whether these outputs are right with these settings, wherever the sizes allow them."""
    judged = False
    for trial in filter(None, (judged_with(each, changes) for each in trials)):
        if any(trial.parts[name].outside for name in parts):
            return False
        judged = True
    return judged


def other_variant(trials: Sequence[Trial]) -> Changes:
    """The fewest changes of settings with which all these are right, if there are any."""
    if any(trial.only_in_training or (comparison_of(trial).valid < case_of(trial).k).any() for trial in trials):
        return {}
    trials = list(map(some_rows, trials))
    for weighing in itertools.islice(_for_weights(trials), 2):
        for choosing in _for_ids(trials):
            if _all_fit(trials, weighing | choosing, "id", "weight"):
                return weighing | choosing
    return {}


def _for_weights(trials: Sequence[Trial]) -> Iterator[Changes]:
    """The settings that fit the weights: first with the scale as it is, and then with a fitted one."""
    case = case_of(trials[0])
    options: dict[str, Sequence[Any]] = {"scoring": SCORINGS, "renormalize": (False, True), "softcap": _USUAL_CAPS}
    if case.bias is not None:
        options["bias_on"] = "scores", "logits"
    columns = [dict.fromkeys([case.settings[name], *values]) for name, values in options.items()]
    candidates = sorted((_differing(case, dict(zip(options, each))) for each in itertools.product(*columns)), key=len)
    scaled = (changes | {"scale": scale} for changes in candidates for scale in _scales(trials[0], changes))
    return (changes for changes in itertools.chain(candidates, scaled) if _all_fit(trials, changes, "weight"))


def _scales(trial: Trial, changes: Changes) -> list[float]:
    """The typical factor between the weights and the unscaled ones, to ever more digits."""
    unscaled = judged_with(trial, changes | {"scale": 1.0})
    assert unscaled
    part = unscaled.parts["weight"]
    telling = part.exact > 1e-4
    factor = np.median(part.observed[telling] / part.exact[telling]) if telling.any() else np.nan
    rounded = dict.fromkeys(float(f"{factor:.{digits}g}") for digits in (2, 3, 4, 5))
    return [each for each in rounded if (each == 1 or _LEAST_SCALE < each < 1e3) and each != case_of(trial).scale]


def _for_ids(trials: Sequence[Trial]) -> Iterator[Changes]:
    """As it is; without the bias; then each number of groups, of which it keeps as many as it was seen to use."""
    widest = max(trials, key=lambda trial: trial.outputs[1].size)
    case = case_of(widest)
    yield {}
    if case.bias is not None:
        yield without_bias(case)
    for count in dict.fromkeys([case.groups, 1, 8, *range(2, 33)]):
        if case.experts % count or (kept := most_groups_used(widest, count)) == count > 1:
            continue
        for top in group_tops(case.k, kept, case.experts // count):
            changes = _differing(case, {"groups": count, "top_groups": kept})
            usual = case.group_top or (1 if case.bias is None else 2)
            yield changes | ({"group_top": top} if top != usual and count > 1 else {})


def without_bias(case: Case) -> Changes:
    """The settings of the same router without its bias. A group is still scored by as many experts."""
    return {"bias": False, "group_top": case.grouping.top} if case.groups > 1 else {"bias": False}


def most_groups_used(trial: Trial, count: int) -> int:
    """The most groups that the ids of one row lie in, if the experts are cut into so many."""
    homes = np.sort(comparison_of(trial).ordered // (case_of(trial).experts // count))
    return 1 + int((np.diff(homes) > 0).sum(1).max())


def group_tops(k: int, kept: int, size: int) -> list[int]:
    """The numbers of experts that implementations score a group by. Megatron's is k // kept."""
    return [top for top in dict.fromkeys([1, 2, k // kept, 3, 4, k, size]) if 1 <= top <= size]


def _differing(case: Case, settings: Changes) -> Changes:
    return {name: value for name, value in settings.items() if value != case.settings[name]}
