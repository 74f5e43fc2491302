"""Which variant are a router's answers right for? The weights tell its scoring and scale, the ids its groups."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..core.trial import Trial
from .biases import draw_bias
from .case import SCORINGS, Case
from .comparison import RoutingComparison
from .inputs import generate

Changes = dict[str, Any]  # settings, as a domain names them
Run = Callable[[Case], Trial | None]
_FEW = 32  # rows
_MOST_VALUES = 2**20  # in a further call
_USUAL_CAPS = 0.0, 30.0, 50.0
_LEAST_SCALE = 1.05  # models scale up, so that any other factor is a plain fault


@dataclass(frozen=True, eq=False)
class Answers:
    """Enough of a kernel's answers, of one variant, that a wrong model does not fit them by chance."""

    trials: tuple[Trial, ...]

    @staticmethod
    def around(trials: Sequence[Trial], run: Run) -> "Answers":
        """A few rows of each trial, and of three further calls.

        One has more rows like a wrong one, if those are few. One has the same sizes, where every setting matters.
        One has enough experts to tell groups apart, and counts only if it fails, since a fault may need its sizes.
        """
        worst = max(trials, key=lambda trial: len(trial.judgement.samples))
        case, further = case_of(worst), []
        if len(worst.judgement.samples) < 8:
            further += _in_batches_that_fail(run, _more_like(worst), len(case.gating))
        if case.gating.size <= _MOST_VALUES:
            further += _in_batches_that_fail(run, _random_like(case, max(len(case.gating), _FEW)), len(case.gating))
        wide = run(generate(_FEW, 96, 8, renormalize=case.renormalize).cast(case.dtype))
        if wide and wide.failure.numerical and not wide.failure.in_gradient:
            further.append(wide)
        return Answers(tuple(_some_rows(trial) for trial in (*trials, *further) if trial and trial.parts))

    @property
    def case(self) -> Case:
        return case_of(self.trials[0])

    @property
    def comparisons(self) -> list[RoutingComparison]:
        return [comparison_of(trial) for trial in self.trials]

    def under(self, changes: Mapping[str, Any]) -> Iterator[Trial | None]:
        """Each, judged with these settings; None where its sizes do not allow them."""
        for trial in self.trials:
            try:
                yield trial.as_answer_to(trial.call.on(case_of(trial).with_settings(changes)))
            except ValueError:
                yield None

    def fit(self, changes: Mapping[str, Any], *parts: str) -> bool:
        """Whether these outputs are right with these settings, wherever the sizes allow them."""
        judged = False
        for trial in filter(None, self.under(changes)):
            if any(trial.parts[name].outside for name in parts):
                return False
            judged = True
        return judged


def case_of(trial: Trial) -> Case:
    return cast(Case, trial.call.case)


def comparison_of(trial: Trial) -> RoutingComparison:
    return cast(RoutingComparison, trial.judgement.comparison)


def other_variant(trials: Sequence[Trial], run: Run) -> Changes:
    """The fewest changes with which all are right, if any."""
    if any(trial.only_in_training for trial in trials):
        return {}
    if any((comparison_of(trial).valid < case_of(trial).k).any() for trial in trials):
        return {}
    if next(_for_weights(Answers(tuple(map(_some_rows, trials)))), None) is None:  # then spare the further calls
        return {}
    answers = Answers.around(trials, run)
    for weighing in itertools.islice(_for_weights(answers), 2):
        for choosing in _for_ids(answers):
            if answers.fit(weighing | choosing, "id", "weight"):
                return weighing | choosing
    return {}


def _for_weights(answers: Answers) -> Iterator[Changes]:
    case = answers.case
    options: dict[str, Sequence[Any]] = {"scoring": SCORINGS, "renormalize": (False, True), "softcap": _USUAL_CAPS}
    if case.bias is not None:
        options["bias_on"] = "scores", "logits"
    columns = [dict.fromkeys([case.settings[name], *values]) for name, values in options.items()]
    candidates = [_differing(case, dict(zip(options, values))) for values in itertools.product(*columns)]
    for changes in sorted(candidates, key=len):
        if answers.fit(changes, "weight"):
            yield changes
    for changes in sorted(candidates, key=len):
        scaled = (changes | {"scale": scale} for scale in _scales(answers, changes))
        yield from itertools.islice((each for each in scaled if answers.fit(each, "weight")), 1)


def _scales(answers: Answers, changes: Changes) -> list[float]:
    """The typical factor between the weights and the unscaled ones, to ever more digits."""
    unscaled = next(answers.under(changes | {"scale": 1.0}))
    assert unscaled
    part = unscaled.parts["weight"]
    telling = part.exact > 1e-4
    factor = np.median(part.observed[telling] / part.exact[telling]) if telling.any() else np.nan
    rounded = dict.fromkeys(float(f"{factor:.{digits}g}") for digits in (2, 3, 4, 5))
    return [each for each in rounded if (each == 1 or _LEAST_SCALE < each < 1e3) and each != answers.case.scale]


def _for_ids(answers: Answers) -> Iterator[Changes]:
    """As it is; without the bias; then each number of groups, of which it keeps as many as it was seen to use."""
    case, widest = answers.case, max(answers.comparisons, key=lambda each: each.ordered.size)
    yield {}
    if case.bias is not None:
        yield without_bias(case)
    experts, k = widest.exact.case.experts, widest.exact.case.k
    for count in dict.fromkeys([case.groups, 1, 8, *range(2, 33)]):
        if experts % count or (kept := most_groups_used(widest, count)) == count > 1:
            continue
        for top in group_tops(k, kept, experts // count):
            changes = _differing(case, {"groups": count, "top_groups": kept})
            usual = case.group_top or (1 if case.bias is None else 2)
            yield changes | ({"group_top": top} if top != usual and count > 1 else {})


def without_bias(case: Case) -> Changes:
    """A group is still scored by as many experts."""
    return {"bias": False, "group_top": case.grouping.top} if case.groups > 1 else {"bias": False}


def most_groups_used(comparison: RoutingComparison, count: int) -> int:
    """In any row, if the experts are cut into so many."""
    homes = np.sort(comparison.ordered // (comparison.exact.case.experts // count))
    return 1 + int((np.diff(homes) > 0).sum(1).max())


def group_tops(k: int, kept: int, size: int) -> list[int]:
    """The numbers of experts that implementations score a group by. Megatron's is k // kept."""
    return [top for top in dict.fromkeys([1, 2, k // kept, 3, 4, k, size]) if 1 <= top <= size]


def _differing(case: Case, settings: Changes) -> Changes:
    return {name: value for name, value in settings.items() if value != case.settings[name]}


def _some_rows(trial: Trial) -> Trial:
    """Wrong ones, and others from all over, without the gradient."""
    spread = np.linspace(0, trial.call.case.batch_size - 1, _FEW).astype(int)
    rows = np.union1d(spread, np.array(trial.judgement.samples[:_FEW], int))
    result = replace(trial.result, outputs=tuple(output[rows] for output in trial.outputs), gradient=None)
    return Trial.of(trial.call.take(rows.tolist()), result, trial.terms)


def _in_batches_that_fail(run: Run, case: Case, rows: int) -> list[Trial | None]:
    """In one call; or if that is right, as a path for decoding may need few rows, in some calls of so many."""
    whole = run(case)
    if not (whole and whole.right and rows < case.batch_size):
        return [whole]
    starts = range(0, case.batch_size - rows + 1, rows)[:8]
    return [run(case.take(list(range(start, start + rows)))) for start in starts]


def _random_like(case: Case, rows: int) -> Case:
    """With a bias that is as large as the scores."""
    rng = np.random.default_rng(0)
    bias = None if case.bias is None else draw_bias(rng, "large", case.experts, case.scoring, case.bias_on) + 0.5
    return case.changed(gating=rng.standard_normal((rows, case.experts)), bias=bias)


def _more_like(trial: Trial) -> Case:
    """A wrong row's logits in other orders, with some noise."""
    case, rng = case_of(trial), np.random.default_rng(0)
    row = case.gating[next(iter(trial.judgement.samples), 0)].astype(float)
    rows = rng.permuted(np.tile(row, (_FEW, 1)), axis=1)
    return case.with_values(rows + 0.3 * rng.standard_normal(rows.shape))
