"""Routers of production models: correct ones, then ones with one deliberate fault each."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lossprobe.topk import MODELS

from .entry import Entry, Pair, register

ENTRIES: list[Entry] = []
entry = partial(register, ENTRIES, "topk")
V2, V3, V4 = (MODELS[f"DeepSeek-V{name}"] for name in ("2", "3", "4-Flash"))
CAPPED = MODELS["Grok-1"] | {"softcap": 30.0}  # as some ports of it are
ANY_SIZE = {name: V3[name] for name in ("scoring", "bias", "groups", "top_groups", "scale")}
BIASED = {"scoring": "sigmoid", "bias": True}


def _in_best_groups(
    merit: Tensor, kept: int = 4, top: int = 2, mask: float = -torch.inf, by: Tensor | None = None
) -> Tensor:
    """`merit` [rows, experts], with `mask` outside the best of 8 groups."""
    best = (merit if by is None else by).unflatten(1, (8, -1)).topk(top).values.sum(2).topk(kept).indices
    lost = torch.ones(len(merit), 8, dtype=torch.bool).scatter(1, best, False)
    return merit.masked_fill(lost.repeat_interleave(merit.shape[1] // 8, 1), mask)


def _weigh(
    scores: Tensor, merit: Tensor, k: int, renormalize: bool, scale: float = 2.5, epsilon: float = 1e-20
) -> Pair:
    ids = merit.topk(k, sorted=False).indices
    weights = scores.gather(1, ids)
    if renormalize:
        weights = weights / (weights.sum(1, keepdim=True) + epsilon)
    return scale * weights, ids


def _grouped(
    choose: Callable[[Tensor, Tensor], Tensor], gating: Tensor, k: int, renormalize: bool, bias: Tensor
) -> Pair:
    """DeepSeek-V3's router, with `choose` from the scores and the bias to what is ranked."""
    scores = gating.float().sigmoid()
    return _weigh(scores, choose(scores.detach(), bias), k, renormalize)


@entry(supports=ANY_SIZE)
def grouped_sigmoid(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """The definition, in torch."""
    return _grouped(lambda s, b: _in_best_groups(s + b), gating, k, renormalize, bias)


@entry(supports=V3, dtype="bfloat16")
def grouped_in_half(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """The weights stay bfloat16. Only the choice is made in float32."""
    return _weigh(gating.sigmoid(), _in_best_groups(gating.float().sigmoid() + bias), k, renormalize)


@entry(supports=V3, dtype="float16")
def grouped_by_sorting(gating: Tensor, bias: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """numpy, with a sigmoid that is made of a tanh, an epsilon of 1e-6, and the highest id first among equals."""
    scores = np.tanh(gating.float().numpy() / 2) / 2 + 0.5
    merit = (scores + bias.numpy()).reshape(len(scores), 8, -1)
    lost = np.argsort(np.sort(merit)[..., -2:].sum(2), kind="stable")[:, :4]
    merit[np.arange(len(scores))[:, None], lost] = -np.inf
    ids = np.argsort(merit.reshape(scores.shape), kind="stable")[:, -8:]
    weights = np.take_along_axis(scores, ids, 1)
    return 2.5 * weights / (weights.sum(1, keepdims=True) + 1e-6), ids


@entry(supports=V2, dtype="bfloat16")
def softmax_groups_masked_with_zero(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """With no bias, every score is at least 0, so that 0 is a harmless mask."""
    masked = _in_best_groups(gating.float().softmax(1), kept=3, top=1, mask=0)
    return _weigh(masked, masked, k, renormalize, scale=16)


@entry(supports=V4)
def root_of_softplus(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Only the winners' scores are in the graph."""
    ids = (F.softplus(gating.detach()).sqrt() + bias).topk(k).indices
    weights = F.softplus(gating.gather(1, ids)).sqrt()
    return 1.5 * weights / (weights.sum(1, keepdim=True) + 1e-20), ids


@entry(supports={"softcap": 30.0, "bias": True, "bias_on": "logits"})
def capped_with_logit_bias(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """The tanh is made of a sigmoid, as in Triton kernels."""
    scores = (30 * (2 * (gating / 15).sigmoid() - 1) + bias).softmax(1)
    return _weigh(scores, scores, k, renormalize, scale=1)


@entry("bias-precision", supports=V3, dtype="bfloat16")
def bias_in_dtype_of_logits(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the bias is cast to the dtype of the logits."""
    return grouped_sigmoid(gating, k, renormalize, bias.to(gating.dtype))


@entry("bias-precision", supports=BIASED, dtype="float16")
def half_sum(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: score plus bias is stored in the dtype of the logits."""
    scores = gating.float().sigmoid()
    return _weigh(scores, (scores + bias).to(gating.dtype), k, renormalize, scale=1)


@entry("bias-in-weights", supports=V3)
def weighs_by_merit(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the weights are the values of the top-k, bias and all."""
    merit = gating.sigmoid() + bias
    return _weigh(merit, _in_best_groups(merit), k, renormalize)


@entry("bias-in-weights", supports=BIASED)
def leaks_on_the_fast_path(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the same, in a kernel that is specialised for 128 experts and k = 8."""
    scores = gating.sigmoid()
    fast = (gating.shape[1], k) == (128, 8)
    return _weigh(scores + bias if fast else scores, scores + bias, k, renormalize, scale=1)


@entry("bias-in-weights", supports=MODELS["ERNIE 4.5 21B"])
def bias_before_softmax(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the bias is added to the logits."""
    scores = (gating + bias).softmax(1)
    return _weigh(scores, scores, k, renormalize, scale=1)


@entry("selection-bias", supports=V3)
def bias_never_read(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the bias is accepted and not used."""
    return _grouped(lambda s, b: _in_best_groups(s), gating, k, renormalize, bias)


@entry("group-mask", supports=V3)
def zero_mask(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the groups that lose are masked with 0."""
    return _grouped(lambda s, b: _in_best_groups(s + b, mask=0), gating, k, renormalize, bias)


@entry("group-mask", supports=ANY_SIZE)
def one_group_too_many(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: five groups are kept, for a loop that runs once too often."""
    return _grouped(lambda s, b: _in_best_groups(s + b, kept=5), gating, k, renormalize, bias)


@entry("group-mask", supports=V3)
def groups_by_lane(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: expert i is in group i % 8."""
    order = torch.arange(gating.shape[1]).reshape(-1, 8).T.flatten()
    weights, ids = grouped_sigmoid(gating[:, order], k, renormalize, bias[order])
    return weights, order[ids]


@entry("group-score", supports=ANY_SIZE)
def group_by_its_best(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: a group's score is its best expert's, as it is without a bias."""
    return _grouped(lambda s, b: _in_best_groups(s + b, top=1), gating, k, renormalize, bias)


@entry("group-score", supports=V3)
def groups_before_bias(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the groups are scored before the bias is added."""
    return _grouped(lambda s, b: _in_best_groups(s + b, by=s), gating, k, renormalize, bias)


@entry("scale", supports=ANY_SIZE)
def scale_inside_the_branch(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the scale is folded into the division, and so is lost without renormalising."""
    scores = gating.sigmoid()
    return _weigh(scores, _in_best_groups(scores + bias), k, renormalize, scale=2.5 if renormalize else 1)


@entry("scale", supports=V3)
def scale_before_renormalising(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: the division takes the scale out again."""
    scores = gating.sigmoid()
    return _weigh(2.5 * scores, _in_best_groups(scores + bias), k, renormalize, scale=1)


@entry("other-variant", supports=CAPPED)
def cap_left_out(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: there is no soft cap."""
    return _weigh(gating.softmax(1), gating, k, renormalize, scale=1)


@entry("range", supports=MODELS["MiniMax-M2"])
def tanh_without_epsilon(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: a sigmoid that is made of a tanh is exactly 0 below -18, and nothing guards the division."""
    scores = (gating / 2).tanh() / 2 + 0.5
    return _weigh(scores, scores + bias, k, renormalize, scale=1, epsilon=0)


@entry("renormalization", supports=V3)
def sum_is_a_constant(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: backward treats the sum of the chosen scores as a constant."""
    weights, ids = grouped_sigmoid(gating, k, False, bias)
    return 2.5 * weights / (weights.sum(1, keepdim=True).detach() + 1e-20), ids


@entry("gradient-scale", supports=V3)
def backward_without_scale(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: backward leaves out the scale."""
    weights, ids = grouped_sigmoid(gating, k, renormalize, bias)
    return weights.detach() + (weights - weights.detach()) / 2.5, ids


@entry("missing-term", supports=CAPPED)
def backward_without_cap(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: backward passes straight through the soft cap."""
    capped = 30 * (gating.detach() / 30).tanh() + (gating - gating.detach())
    return _weigh(capped.softmax(1), capped, k, renormalize, scale=1)


@entry("non-finite-input", supports=V3)
def nan_never_wins(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Pair:
    """Planted: in a padding row of NaN no comparison holds, so every id keeps its start value of -1."""
    weights, ids = grouped_sigmoid(gating, k, renormalize, bias)
    return weights.detach(), ids.masked_fill(gating.isnan().all(1, keepdim=True), -1)
