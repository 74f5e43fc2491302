"""MoE routers: `kernel(gating [rows, experts], k, renormalize, **variants)` returns weights and ids, both `[rows, k]`.

The docstring of a planted router states its fault.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .backward import with_backward
from .entry import Entry, describe

Routing = tuple[Tensor, Tensor]

EPSILON = 1e-20


# Shared steps


def _sqrtsoftplus(x: Tensor) -> Tensor:
    """Compute sqrt(ln(1 + e^x)), as e^(x/2) far below zero so that the gradient stays finite."""
    tail = (x.clamp(max=-20.0) / 2).exp()
    return torch.where(x < -20.0, tail, functional.softplus(x.clamp(min=-20.0)).sqrt())


def _score(gating: Tensor, scoring: str) -> Tensor:
    """Score the experts in float32."""
    x = gating.float()
    if scoring == "softmax":
        return x.softmax(-1)
    return x.sigmoid() if scoring == "sigmoid" else _sqrtsoftplus(x)


def _cap(gating: Tensor, softcap: float) -> Tensor:
    """Squash the logits into ±softcap, in float32; a cap of 0 is off."""
    return softcap * (gating.float() / softcap).tanh() if softcap else gating.float()


def _top(keys: Tensor, k: int) -> Tensor:
    """Return the positions of the k largest keys of each row."""
    return keys.detach().topk(k, dim=-1).indices


def _group_scores(keys: Tensor, groups: int, group_top: int) -> Tensor:
    """Sum the `group_top` largest keys of each group of consecutive experts."""
    return torch.unflatten(keys.detach(), 1, (groups, -1)).topk(group_top, dim=-1).values.sum(-1)


def _best_groups(group_scores: Tensor, top_groups: int) -> Tensor:
    """Mark the best groups of each row."""
    return torch.zeros_like(group_scores, dtype=torch.bool).scatter(1, _top(group_scores, top_groups), True)


def _mask(keys: Tensor, kept: Tensor, fill: float = -math.inf) -> Tensor:
    """Overwrite the keys of the experts whose group is not kept."""
    return keys.masked_fill(~kept.repeat_interleave(keys.shape[1] // kept.shape[1], dim=1), fill)


def _top_in_groups(keys: Tensor, k: int, groups: int, top_groups: int, group_top: int) -> Tensor:
    """Select k experts from the best groups."""
    return _top(_mask(keys, _best_groups(_group_scores(keys, groups, group_top), top_groups)), k)


def _argmax_rounds(keys: Tensor, k: int, taken: float = -math.inf) -> Tensor:
    """Take the maximum k times, overwriting each winner with `taken`."""
    keys = keys.detach()
    winners = []
    for _ in range(k):
        winners.append(keys.argmax(-1, keepdim=True))
        keys = keys.scatter(1, winners[-1], taken)
    return torch.cat(winners, dim=1)


def _finite(keys: Tensor) -> Tensor:
    """Make every key finite, with NaN ranked last."""
    return keys.nan_to_num(nan=torch.finfo(keys.dtype).min)


def _ordered_bits(keys: Tensor) -> Tensor:
    """Map float32 keys to integers in the same order."""
    bits = keys.detach().contiguous().view(torch.int32).long()
    return torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _top_packed(bits: Tensor, k: int) -> Tensor:
    """Select on words that hold an integer key above a 16-bit id; the lowest id wins a tie."""
    words = bits * 0x10000 + (0xFFFF - torch.arange(bits.shape[1], device=bits.device))
    return 0xFFFF - (words.topk(k, dim=-1).values & 0xFFFF)


def _top_by_tiles(keys: Tensor, k: int, tile: int, per_tile: int) -> Tensor:
    """Shortlist `per_tile` experts in each tile, then select from the shortlist."""
    parts = torch.split(keys, tile, dim=1)
    shortlist = torch.cat([_top(part, min(per_tile, part.shape[1])) + i * tile for i, part in enumerate(parts)], dim=1)
    return shortlist.gather(1, _top(keys.gather(1, shortlist), k))


def _finish(scores: Tensor, ids: Tensor, renormalize: bool, scale: float = 1.0) -> Routing:
    """Gather the selected scores, renormalise them if asked, and scale them."""
    weights = scores.gather(1, ids)
    if renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + EPSILON)
    return weights * scale, ids.int()


def _score_gradient(upstream: Tensor, scores: Tensor, ids: Tensor, renormalize: bool) -> Tensor:
    """Carry the gradient of unscaled weights back to the dense scores."""
    if renormalize:
        selected = scores.gather(1, ids)
        total = selected.sum(-1, keepdim=True) + EPSILON
        upstream = (upstream - (upstream * selected).sum(-1, keepdim=True) / total) / total
    return torch.zeros_like(scores).scatter(1, ids, upstream)


# Honest routers


def mixtral_sorted(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """Softmax, with a full stable sort of the logits."""
    ids = gating.detach().argsort(dim=-1, descending=True, stable=True)[:, :k]
    return _finish(_score(gating, "softmax"), ids, renormalize)


def gpt_oss_topk_then_softmax(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """Select on the logits and normalise in log space; the weights have the logits' dtype."""
    x = gating.float()
    selected, ids = x.topk(k, dim=-1)
    weights = selected.softmax(-1) if renormalize else x.log_softmax(-1).gather(1, ids).exp()
    return weights.to(gating.dtype), ids


def llama4_late_sigmoid(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """Select on the logits, in no set order, and take the sigmoid of the winners alone."""
    selected, ids = gating.topk(k, dim=-1, sorted=False)
    log_scores = functional.logsigmoid(selected.float())
    return (log_scores.softmax(-1) if renormalize else log_scores.exp()), ids


def deepseek_v2_built_in(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """Softmax over the best 3 of 8 groups, ranked by their largest logit, with a scale of 16."""
    ids = _top_in_groups(_finite(gating.float()), k, groups=8, top_groups=3, group_top=1)
    return _finish(_score(gating, "softmax"), ids, renormalize, 16.0)


def deepseek_v3_compacted(
    gating: Tensor, k: int, renormalize: bool, bias: Tensor, groups: int, top_groups: int, scale: float
) -> Routing:
    """Sigmoid with a selection bias; the best groups are copied out, so nothing is masked."""
    scores = _score(gating, "sigmoid")
    keys = scores + bias
    width = gating.shape[1] // groups
    first = _top(_group_scores(keys, groups, 2), top_groups) * width
    members = (first[:, :, None] + torch.arange(width, device=gating.device)).flatten(1)
    return _finish(scores, members.gather(1, _top(keys.gather(1, members), k)), renormalize, scale)


def deepseek_v4_written_backward(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Sqrtsoftplus with a selection bias and an explicit backward pass."""
    x = gating.detach().float()
    scores = _sqrtsoftplus(x)
    ids = _top(scores + bias, k)
    slope = torch.where(x < -20.0, scores / 2, x.sigmoid() / (2 * scores))

    def pullback(upstream: Tensor) -> Tensor:
        return _score_gradient(upstream * scale, scores, ids, renormalize) * slope

    return with_backward(gating, _finish(scores, ids, renormalize, scale)[0], pullback), ids


def kimi_argmax_rounds(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """Sigmoid with a selection bias and a scale of 2.827, in k rounds of argmax; for inference only."""
    scores = _score(gating.detach(), "sigmoid")
    return _finish(scores, _argmax_rounds(_finite(scores + bias), k), renormalize, 2.827)


def ernie_numpy(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """Softmax with a selection bias, by partition in numpy; ids ascend, and the divisor is at least 1e-12."""
    x = gating.detach().float().cpu().numpy()
    with np.errstate(invalid="ignore", over="ignore"):
        scores = np.exp(x - x.max(-1, keepdims=True))
        scores /= scores.sum(-1, keepdims=True)
    ids = np.sort(np.argpartition(-(scores + bias.detach().cpu().numpy()), k - 1, axis=-1)[:, :k], axis=-1)
    weights = np.take_along_axis(scores, ids, axis=-1)
    if renormalize:
        weights /= np.maximum(weights.sum(-1, keepdims=True), np.float32(1e-12))
    return torch.from_numpy(weights).to(gating.device), torch.from_numpy(ids).to(gating.device)


def longcat_tiled(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Softmax with a selection bias, selected in two levels over tiles of 128 experts."""
    scores = _score(gating, "softmax")
    return _finish(scores, _top_by_tiles(scores + bias, k, tile=128, per_tile=k), renormalize, scale)


def grok_packed_keys(gating: Tensor, k: int, renormalize: bool, softcap: float) -> Routing:
    """Capped softmax, selected on 64-bit words that hold both the key and the id."""
    x = _cap(gating, softcap)
    return _finish(x.softmax(-1), _top_packed(_ordered_bits(x), k), renormalize)


def logit_bias_blocks(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """Softmax with a bias on the logits, in blocks of 96 rows."""
    blocks = [_finish(x.softmax(-1), _top(x, k), renormalize) for x in torch.split(gating.float() + bias, 96)]
    return torch.cat([weights for weights, _ in blocks]), torch.cat([ids for _, ids in blocks])


def wide_group_score(
    gating: Tensor, k: int, renormalize: bool, scoring: str, bias: Tensor, groups: int, top_groups: int, group_top: int
) -> Routing:
    """Any score with a selection bias; a group is kept if fewer than `top_groups` others beat it."""
    scores = _score(gating, scoring)
    keys = _finite(scores + bias)
    totals = _group_scores(keys, groups, group_top)
    mine, other = totals[:, :, None], totals[:, None, :]
    earlier = torch.ones(groups, groups, dtype=torch.bool, device=gating.device).tril(-1)
    rank = ((other > mine) | ((other == mine) & earlier)).sum(-1)
    return _finish(scores, _top(_mask(keys, rank < top_groups), k), renormalize)


# Planted routers: the bias


def bias_follows_logit_dtype(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """The float32 bias is rounded to the logits' float16 before it is added to the scores."""
    scores = _score(gating, "sigmoid")
    return _finish(scores, _top(scores + bias.to(gating.dtype), k), renormalize, scale)


def decode_path_biased_weights(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """The path for at most 4 rows takes its weights from the biased scores."""
    scores = _score(gating, "sigmoid")
    keys = scores + bias
    return _finish(keys if len(gating) <= 4 else scores, _top(keys, k), renormalize)


def bias_before_sigmoid(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Experts are ranked by logit plus bias instead of score plus bias."""
    return _finish(_score(gating, "sigmoid"), _top(gating.float() + bias, k), renormalize, scale)


def bias_on_unnormalised_softmax(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """The selection bias is added to the exponentials before they are divided by their sum."""
    x = gating.float()
    return _finish(x.softmax(-1), _top((x - x.amax(-1, keepdim=True)).exp() + bias, k), renormalize)


def logit_bias_selects_only(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """A bias on the logits decides the selection but is left out of the weights."""
    return _finish(_score(gating, "softmax"), _top(gating.float() + bias, k), renormalize)


def winners_marked_minus_one(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """Each winner is overwritten with -1, so it wins again when the remaining biased scores are below -1."""
    scores = _score(gating, "sigmoid")
    return _finish(scores, _argmax_rounds(_finite(scores + bias), k, taken=-1.0), renormalize)


# Planted routers: groups


def groups_masked_with_zero(
    gating: Tensor, k: int, renormalize: bool, bias: Tensor, groups: int, top_groups: int, scale: float
) -> Routing:
    """Dropped groups are masked with 0, so their experts beat negative biased scores."""
    scores = _score(gating, "sigmoid")
    keys = scores + bias
    kept = _best_groups(_group_scores(keys, groups, 2), top_groups)
    return _finish(scores, _top(_mask(keys, kept, fill=0.0), k), renormalize, scale)


def groups_ranked_without_bias(
    gating: Tensor, k: int, renormalize: bool, bias: Tensor, groups: int, top_groups: int, scale: float
) -> Routing:
    """Groups are ranked on the scores without the selection bias."""
    scores = _score(gating, "sigmoid")
    kept = _best_groups(_group_scores(scores, groups, 2), top_groups)
    return _finish(scores, _top(_mask(scores + bias, kept), k), renormalize, scale)


def groups_always_top_two(
    gating: Tensor, k: int, renormalize: bool, groups: int, top_groups: int, scale: float
) -> Routing:
    """A group's score is the sum of its two best experts although, without a bias, it should be the best one."""
    scores = _score(gating, "softmax")
    return _finish(scores, _top_in_groups(scores, k, groups, top_groups, 2), renormalize, scale)


def groups_kept_by_threshold(gating: Tensor, k: int, renormalize: bool, groups: int, top_groups: int) -> Routing:
    """Every group that ties with the last kept group is kept too, so experts can come from too many groups."""
    keys = _finite(gating.float())
    totals = _group_scores(keys, groups, 1)
    kept = totals >= totals.topk(top_groups, dim=-1).values[:, -1:]
    return _finish(_score(gating, "softmax"), _top(_mask(keys, kept), k), renormalize)


def group_score_reads_one_warp(
    gating: Tensor, k: int, renormalize: bool, bias: Tensor, groups: int, top_groups: int
) -> Routing:
    """A group's score looks at only its first 32 experts, which is wrong for wider groups."""
    scores = _score(gating, "sigmoid")
    keys = scores + bias
    seen = torch.unflatten(keys, 1, (groups, -1))[:, :, :32].flatten(1)
    kept = _best_groups(_group_scores(seen, groups, 2), top_groups)
    return _finish(scores, _top(_mask(keys, kept), k), renormalize)


# Planted routers: the weights


def scale_folded_into_divisor(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """The scale is applied only when the weights are renormalised."""
    scores = _score(gating, "sqrtsoftplus")
    return _finish(scores, _top(scores + bias, k), renormalize, scale if renormalize else 1.0)


def divisor_sums_eight_slots(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """Renormalisation sums only the first 8 weights, which is wrong for k above 8."""
    weights, ids = _finish(_score(gating, "softmax"), _top(gating, k), renormalize=False)
    return (weights / weights[:, :8].sum(-1, keepdim=True) if renormalize else weights), ids


def softplus_overflows(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Softplus is computed as log1p(exp(x)), which overflows for logits above 88."""
    scores = gating.detach().float().exp().log1p().sqrt()
    return _finish(scores, _top(scores + bias, k), renormalize, scale)


def sigmoid_through_tanh(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """The sigmoid is computed as (1 + tanh(x/2))/2, which cancels to nothing for very negative logits."""
    scores = 0.5 + 0.5 * (gating.detach().float() / 2).tanh()
    return _finish(scores, _top(scores + bias, k), renormalize)


def padding_lanes_capped(gating: Tensor, k: int, renormalize: bool, softcap: float) -> Routing:
    """Lanes that pad the experts to a power of two hold -inf before the cap, so they enter the softmax as -cap."""
    experts = gating.shape[1]
    padded = functional.pad(gating.float(), (0, (1 << (experts - 1).bit_length()) - experts), value=-math.inf)
    scores = _cap(padded, softcap).softmax(-1)[:, :experts]
    return _finish(scores, _top(gating, k), renormalize)


# Planted routers: the selection


def nan_rows_repeat_ids(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """No comparison succeeds in a row of NaN, so every round returns expert 0."""
    scores = _score(gating.detach(), "sigmoid")
    keys = scores + bias
    return _finish(scores, _argmax_rounds(keys.masked_fill(keys.isnan(), -math.inf), k), renormalize, scale)


def keys_packed_in_one_word(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """The id replaces the low 16 bits of each biased score, so close scores are ranked by id."""
    scores = _score(gating, "sigmoid")
    return _finish(scores, _top_packed(_ordered_bits(scores + bias) >> 16, k), renormalize, scale)


def shortlist_too_short(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Each tile of 64 experts shortlists at most 6, so winners are lost when more than 6 share a tile."""
    scores = _score(gating, "softmax")
    return _finish(scores, _top_by_tiles(scores + bias, k, tile=64, per_tile=6), renormalize, scale)


def prefill_tail_loses_bias(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """Above 1,024 rows, the rows after the last full block of 128 are selected without the bias."""
    scores = _score(gating, "sigmoid")
    rows = len(gating)
    full = rows if rows <= 1024 else rows - rows % 128
    return _finish(scores, _top(torch.cat([scores[:full] + bias, scores[full:]]), k), renormalize, scale)


# Planted routers: the gradient


def divisor_detached(gating: Tensor, k: int, renormalize: bool, bias: Tensor) -> Routing:
    """The gradient treats the renormalising sum as a constant."""
    scores = _score(gating, "sigmoid")
    weights, ids = _finish(scores, _top(scores + bias, k), renormalize=False)
    return (weights / (weights.detach().sum(-1, keepdim=True) + EPSILON) if renormalize else weights), ids


def backward_omits_scale(gating: Tensor, k: int, renormalize: bool, bias: Tensor, scale: float) -> Routing:
    """The backward pass leaves out the scale."""
    scores = _score(gating.detach(), "sigmoid")
    ids = _top(scores + bias, k)

    def pullback(upstream: Tensor) -> Tensor:
        return _score_gradient(upstream, scores, ids, renormalize) * scores * (1 - scores)

    return with_backward(gating, _finish(scores, ids, renormalize, scale)[0], pullback), ids


def backward_skips_unselected(gating: Tensor, k: int, renormalize: bool) -> Routing:
    """The softmax's backward pass writes only the selected experts, which is wrong unless renormalising."""
    scores = _score(gating.detach(), "softmax")
    ids = _top(gating, k)

    def pullback(upstream: Tensor) -> Tensor:
        dense = _score_gradient(upstream, scores, ids, renormalize)
        gradient = scores * (dense - (dense * scores).sum(-1, keepdim=True))
        return torch.zeros_like(gradient).scatter(1, ids, gradient.gather(1, ids))

    return with_backward(gating, _finish(scores, ids, renormalize)[0], pullback), ids


def backward_ignores_cap(gating: Tensor, k: int, renormalize: bool, softcap: float) -> Routing:
    """The gradient passes straight through the cap, without the derivative of tanh."""
    x = with_backward(gating, _cap(gating.detach(), softcap), lambda upstream: upstream)
    return _finish(x.softmax(-1), _top(gating, k), renormalize)


_BIASED_SIGMOID = {"scoring": "sigmoid", "bias": True}
_DEEPSEEK_V2 = {"groups": 8, "top_groups": 3, "scale": 16.0, "experts": 160, "k": 6}
_DEEPSEEK_V3 = {**_BIASED_SIGMOID, "groups": 8, "top_groups": 4, "scale": 2.5}
_DEEPSEEK_V4 = {"scoring": "sqrtsoftplus", "bias": True, "scale": 1.5}
_GLM = {**_BIASED_SIGMOID, "scale": 2.5}
_KIMI = {**_BIASED_SIGMOID, "scale": 2.827, "experts": 384, "k": 8}
_LONGCAT = {"bias": True, "scale": 6.0, "experts": 768, "k": 12, "renormalize": False}
_LOGIT_BIAS = {"bias": True, "bias_on": "logits"}
_FOUR_GROUPS = {"groups": 4, "top_groups": 2, "experts": [64, 128, 256], "k": 8}

_router = partial(describe, "topk")

ROUTERS: tuple[Entry, ...] = (
    _router(mixtral_sorted, {}, "float16"),
    _router(gpt_oss_topk_then_softmax, {"experts": [32, 128], "k": 4, "renormalize": True}, "bfloat16"),
    _router(llama4_late_sigmoid, {"scoring": "sigmoid", "k": [1, 2], "renormalize": False}, "bfloat16"),
    _router(deepseek_v2_built_in, _DEEPSEEK_V2, "float32"),
    _router(deepseek_v3_compacted, _DEEPSEEK_V3, "bfloat16"),
    _router(deepseek_v4_written_backward, _DEEPSEEK_V4, "float32"),
    _router(kimi_argmax_rounds, _KIMI, "bfloat16"),
    _router(ernie_numpy, {"bias": True, "experts": 64, "k": 6}, "float32"),
    _router(longcat_tiled, _LONGCAT, "float16"),
    _router(grok_packed_keys, {"softcap": 30.0, "renormalize": False}, "bfloat16"),
    _router(logit_bias_blocks, _LOGIT_BIAS, "float16"),
    _router(wide_group_score, {**_BIASED_SIGMOID, **_FOUR_GROUPS, "group_top": 4}, "float32"),
    _router(bias_follows_logit_dtype, _GLM, "float16", "bias-precision", "low-precision"),
    _router(decode_path_biased_weights, _BIASED_SIGMOID, "bfloat16", "bias-in-weights", "size-threshold"),
    _router(bias_before_sigmoid, _KIMI, "float32", "selection-bias", "other-variant"),
    _router(bias_on_unnormalised_softmax, {"bias": True, "experts": 64, "k": 6}, "float32", "selection-bias"),
    _router(logit_bias_selects_only, _LOGIT_BIAS, "float16", "selection-bias", "bias-in-weights", "other-variant"),
    _router(winners_marked_minus_one, _BIASED_SIGMOID, "float32", "negative-scores"),
    _router(groups_masked_with_zero, _DEEPSEEK_V3, "bfloat16", "group-mask", "negative-scores"),
    _router(groups_ranked_without_bias, _DEEPSEEK_V3, "float32", "group-score", "selection-bias"),
    _router(groups_always_top_two, _DEEPSEEK_V2, "float16", "group-score", "other-variant"),
    _router(groups_kept_by_threshold, _FOUR_GROUPS, "bfloat16", "ties", "group-mask"),
    _router(
        group_score_reads_one_warp, {**_BIASED_SIGMOID, **_FOUR_GROUPS}, "float32", "group-score", "size-threshold"
    ),
    _router(scale_folded_into_divisor, _DEEPSEEK_V4, "bfloat16", "scale"),
    _router(
        divisor_sums_eight_slots, {"experts": 512, "k": range(1, 11)}, "float16", "renormalization", "size-threshold"
    ),
    _router(softplus_overflows, _DEEPSEEK_V4, "float32", "range"),
    _router(sigmoid_through_tanh, _BIASED_SIGMOID, "float32", "range", "low-precision"),
    _router(padding_lanes_capped, {"softcap": 30.0}, "float32", "range", "size-threshold", "negative-scores"),
    _router(nan_rows_repeat_ids, _GLM, "bfloat16", "non-finite-input"),
    _router(keys_packed_in_one_word, _GLM, "float32", "low-precision", "bias-precision"),
    _router(shortlist_too_short, _LONGCAT, "float32", "unexplained", "size-threshold"),
    _router(prefill_tail_loses_bias, _GLM, "bfloat16", "size-threshold", "selection-bias"),
    _router(divisor_detached, _BIASED_SIGMOID, "float32", "renormalization"),
    _router(backward_omits_scale, _GLM, "bfloat16", "gradient-scale", "scale"),
    _router(backward_skips_unselected, {}, "float32", "unexplained", "renormalization"),
    _router(backward_ignores_cap, {"softcap": 30.0}, "float32", "unexplained", "gradient-scale", "range"),
)
