"""The lines of a reproducer that turn a router's outputs into what its expectations name."""

from collections.abc import Iterator
from typing import cast

from ..core.trial import Trial
from .case import Case

_SCORINGS = {"softmax": "{}.softmax(1)", "sigmoid": "{}.sigmoid()", "sqrtsoftplus": "torch.nn.Softplus()({}).sqrt()"}
_IDS = """
ids, experts = id.astype(int), x.shape[1]
valid_ids = np.array([len({{each for each in row if 0 <= each < experts}}) for row in ids])  # distinct, and in range
score = array({score})
chosen = np.take_along_axis(score, ids % experts, 1)
best_first = np.argsort(-chosen, 1, kind='stable')  # so that any order of the ids, and any tie-break, passes
{ranked}, weight = (np.take_along_axis(each, best_first, 1) for each in (chosen, weight))
"""
_GROUPS = """
of_group, used = np.sort(score.reshape(len(x), groups, -1))[..., -{top}:].sum(2), ids % experts // (experts // groups)
surplus_groups = np.array([max(len(set(row)) - top_groups, 0) for row in used])
group_shortfall = (np.sort(of_group)[:, -top_groups] - np.take_along_axis(of_group, used, 1).min(1)).clip(0)
"""


def ranked_name(case: Case) -> str:
    """Of the array that holds what each chosen expert is ranked by."""
    return "probability_of_id" if case.selection_bias is None else "biased_score_of_id"


def script(trial: Trial) -> str:
    """What `RoutingComparison` does."""
    return "".join(part.lstrip("\n") for part in _parts(cast(Case, trial.call.case), trial))


def _parts(case: Case, trial: Trial) -> Iterator[str]:
    named = {each.output for each in trial.expectations}
    if named != {"grad"}:
        yield _IDS.format(score=_score(case), ranked=ranked_name(case))
    if named & {"surplus_groups", "group_shortfall"}:
        yield _GROUPS.format(top=case.grouping.top)


def _score(case: Case) -> str:
    logits = "x.cpu().double()"
    if case.softcap:
        logits = f"(softcap * ({logits} / softcap).tanh())"
    if case.bias is not None and case.bias_on == "logits":
        logits = f"({logits} + bias.cpu())"
    score = _SCORINGS[case.scoring].format(logits)
    return score if case.selection_bias is None else f"{score} + bias.cpu()"
