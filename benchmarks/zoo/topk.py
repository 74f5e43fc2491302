"""Top-k softmax kernels for mixture-of-experts routing: correct ones, then ones with one deliberate fault each."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from .entry import Entry, Pair, ignore_strides, loses_race, register

HONEST: list[Entry] = []
PLANTED: list[Entry] = []
honest = register(HONEST, "topk")
planted = partial(register, PLANTED, "topk")


def _finish(weights: Tensor, ids: Tensor, renormalize: bool) -> Pair:
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids.int()


def _weigh(gating: Tensor, ids: Tensor, renormalize: bool) -> Pair:
    return _finish(gating.detach().softmax(1).gather(1, ids), ids, renormalize)


def _rounds(scores: Tensor, k: int, taken: float) -> Tensor:
    """The winners [rows, k] of k rounds of argmax. Each is overwritten in `scores` with `taken`."""
    ids = []
    for _ in range(k):
        ids.append(scores.argmax(1, keepdim=True))
        scores.scatter_(1, ids[-1], taken)
    return torch.cat(ids, 1)


@honest
def softmax_then_topk(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """The definition, in torch."""
    weights, ids = gating.detach().softmax(1).topk(k)
    return _finish(weights, ids, renormalize)


@honest
def topk_then_softmax(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Selection on the logits, so that only k weights are ever formed."""
    logits, ids = gating.topk(k)
    return logits.softmax(1) if renormalize else (logits - gating.logsumexp(1, keepdim=True)).exp(), ids


@honest
def iterative_argmax(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """k rounds of argmax on the probabilities, as fused GPU kernels do it."""
    return _weigh(gating, _rounds(gating.detach().softmax(1), k, -1), renormalize)


@honest
def unsorted_partition(gating: Tensor, k: int, renormalize: bool) -> tuple[np.ndarray, np.ndarray]:
    """numpy's partition, with the winners in the order of their ids."""
    x = gating.detach().contiguous().numpy()
    ids = np.sort(np.argpartition(x, -k, axis=1)[:, -k:], axis=1)
    with np.errstate(all="ignore"):
        terms = np.exp(x - x.max(1, keepdims=True))
        chosen = np.take_along_axis(terms, ids, 1)
        return chosen / (chosen if renormalize else terms).sum(1, keepdims=True), ids


@honest
def base_two_ascending(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """exp2 and a reciprocal, then an ascending sort: the best expert comes last, and the highest id wins a tie."""
    x = gating.detach()
    terms = ((x - x.amax(1, keepdim=True)) * 1.4426950408889634).exp2()
    weights, ids = (terms * terms.sum(1, keepdim=True).reciprocal()).sort(dim=1, stable=True)
    return _finish(weights[:, -k:], ids[:, -k:], renormalize)


@honest
def online_tiles(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """One pass over tiles of 32 experts, with a running maximum, sum and shortlist."""
    x = gating.detach()
    top, total = torch.full((len(x), 1), torch.finfo(torch.float32).min), torch.zeros(len(x), 1)
    best, ids = x[:, :0], torch.zeros(len(x), 0, dtype=torch.int64)
    for tile, names in zip(x.split(32, 1), torch.arange(x.shape[1]).expand_as(x).split(32, 1), strict=True):
        peak = torch.maximum(top, tile.amax(1, keepdim=True))
        top, total = peak, total * (top - peak).exp() + (tile - peak).exp().sum(1, keepdim=True)
        pool = torch.cat([best, tile], 1)
        best, places = pool.topk(min(k, pool.shape[1]))
        ids = torch.cat([ids, names], 1).gather(1, places)
    return _finish((best - top).exp() / total, ids, renormalize)


@planted("size-threshold")
def one_grid_of_rows(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: the grid is capped at 1,024 rows, with no loop over the rest."""
    weights, ids = softmax_then_topk(gating, k, renormalize)
    weights[1024:], ids[1024:] = 0, 0
    return weights, ids


@planted("size-threshold")
def byte_ids(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: an expert's id is packed into the low 8 bits of its sort key."""
    weights, ids = softmax_then_topk(gating, k, renormalize)
    return weights, ids % 256


@planted("size-threshold")
def denominator_tail(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: from 64 experts up, the denominator is summed eight at a time, with no loop for the remainder."""
    x, experts = gating.detach(), gating.shape[1]
    terms = (x - x.amax(1, keepdim=True)).exp()
    total = terms[:, : experts // 8 * 8 if experts >= 64 else experts].sum(1, keepdim=True)
    weights, ids = terms.topk(k)
    return _finish(weights if renormalize else weights / total, ids, renormalize)


@planted("size-threshold")
def sixteen_slots(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: the shortlist lives in 16 registers, and later slots repeat the last of them."""
    return _weigh(gating, gating.topk(k).indices[:, torch.arange(k).clamp(max=15)], renormalize)


@planted("row-duplication")
def paired_rows(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: two rows share a warp, and both halves load the even one."""
    return softmax_then_topk(gating[torch.arange(len(gating)) // 2 * 2], k, renormalize)


@planted("negative-scores")
def winners_zeroed(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: selection runs on the logits, but a winner is still struck out with 0, as suits probabilities."""
    return _weigh(gating, _rounds(gating.detach().clone(), k, 0), renormalize)


@planted("negative-scores")
def raw_bit_keys(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: logits are compared as signed integers, which reverses the order of the negative ones."""
    return _weigh(gating, gating.detach().float().view(torch.int32).topk(k).indices, renormalize)


@planted("ties")
def ids_found_by_value(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: each id is recovered as the first expert that holds the winning logit."""
    ranked, order = gating.detach().sort(dim=1, descending=True, stable=True)
    keys = (-ranked).contiguous()
    first = torch.searchsorted(keys, keys[:, :k].contiguous()).clamp(max=gating.shape[1] - 1)
    return _weigh(gating, order.gather(1, first), renormalize)


@planted("renormalization")
def flag_ignored(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: the weights are renormalised whatever the flag says."""
    return softmax_then_topk(gating, k, True)


@planted("renormalization")
def large_epsilon(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: renormalisation guards against division by zero with an epsilon of 1e-4."""
    weights, ids = softmax_then_topk(gating, k, False)
    return weights / (weights.sum(1, keepdim=True) + 1e-4) if renormalize else weights, ids


@planted("range")
def clamped_logits(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: logits are clamped to [-80, 80] in place of subtracting their maximum."""
    terms = gating.detach().clamp(-80, 80).exp()
    weights, ids = (terms / terms.sum(1, keepdim=True)).topk(k)
    return _finish(weights, ids, renormalize)


@planted("low-precision")
def half_exponentials(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: the exponentials pass through float16."""
    x = gating.detach()
    terms = (x - x.amax(1, keepdim=True)).exp().half().float()
    weights, ids = (terms / terms.sum(1, keepdim=True)).topk(k)
    return _finish(weights, ids, renormalize)


@planted("batch-dependence")
def sum_carried_over(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: a thread handles four rows, and does not reset the softmax's denominator between them."""
    x = gating.detach()
    terms = (x - x.amax(1, keepdim=True)).exp()
    total = torch.cat([group.cumsum(0) for group in terms.sum(1, keepdim=True).split(4)])
    weights, ids = (terms / total).topk(k)
    return _finish(weights, ids, renormalize)


@planted("strides")
def row_pitch(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: a unit stride along the experts is taken to mean that the rows are contiguous too."""
    return softmax_then_topk(ignore_strides(gating) if gating.stride(1) == 1 else gating, k, renormalize)


@planted("non-deterministic")
def stale_weight(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: the output is cleared on another stream, which one call in three erases the last row's best weight."""
    weights, ids = softmax_then_topk(gating, k, renormalize)
    if loses_race(1 / 3):
        weights[-1:, 0] = 0
    return weights, ids


@planted("mutates-input")
def strikes_out_in_place(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: winners are struck out in the caller's tensor."""
    weights, ids = softmax_then_topk(gating, k, renormalize)
    gating.data.scatter_(1, ids.long(), -torch.inf)
    return weights, ids


@planted("non-finite-input")
def selects_by_multiplying(gating: Tensor, k: int, renormalize: bool) -> Pair:
    """Planted: winning logits are read by a product with a one-hot matrix, and 0 times a -inf mask is NaN."""
    x = gating.detach()
    ids = x.topk(k).indices
    logits = x.gather(1, ids) + (0 * x).sum(1, keepdim=True)
    top = x.amax(1, keepdim=True)
    return _finish((logits - top).exp() / (x - top).exp().sum(1, keepdim=True), ids, renormalize)
