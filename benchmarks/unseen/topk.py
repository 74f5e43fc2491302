"""Top-k routing kernels: gating [rows, experts], k and a renormalize flag give weights and ids, both [rows, k]."""

import math

import torch
from torch import Tensor

from .cores import next_power_of_two, route, topk_native
from .entry import Entry, entry

_DECODE_WORKSPACES: dict[int, Tensor] = {}


def decode_one_expert_per_thread(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the kernel for a few rows gives each of its 256 threads a single expert to propose."""
    threads = 256
    if len(gating) > 4 or k > threads:
        return topk_native(gating, k, renormalize)
    return route(gating, gating[:, :threads].topk(k, 1).indices, renormalize)


def signed_integer_keys(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the warp-per-row kernel orders scores as signed integers, which reverses the negative ones."""
    rows, experts = gating.shape
    if rows < 256 or experts < 128:
        return topk_native(gating, k, renormalize)
    return route(gating, gating.float().view(torch.int32).topk(k, 1).indices, renormalize)


def radix_bin_overflow(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: radix selection keeps only the first 256 candidates of the bin that holds the k-th score."""
    capacity = max(256, k)
    if gating.shape[1] <= capacity:
        return topk_native(gating, k, renormalize)
    bins = gating.float().view(torch.int32) >> 21
    candidates = bins == bins.gather(1, gating.topk(k, 1).indices[:, -1:])
    dropped = candidates & (candidates.cumsum(1, dtype=torch.int32) > capacity)
    return route(gating, gating.masked_fill(dropped, -math.inf).topk(k, 1).indices, renormalize)


def fallback_partial_sum(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the fallback for irregular expert counts renormalises by the sum of its first eight slots."""
    weights, ids = topk_native(gating, k, renormalize)
    if renormalize and gating.shape[1].bit_count() > 1:
        weights = weights / weights[:, :8].sum(1, keepdim=True)
    return weights, ids


def prefill_raw_logits(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the prefill path selects on raw logits and applies a softmax only when it renormalises."""
    if len(gating) <= 2048:
        return topk_native(gating, k, renormalize)
    scores, ids = gating.topk(k, 1)
    return (scores.softmax(1) if renormalize else scores), ids


def tie_across_tiles(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the merge of tiles of 128 experts finds ids by value, so a tie across tiles gives one id twice."""
    tile = 128
    scores, ids = gating.topk(k, 1)
    ascending = (-scores).contiguous()
    first_equal = ids.gather(1, torch.searchsorted(ascending, ascending).clamp(max=k - 1))
    return route(gating, torch.where(first_equal // tile == ids // tile, ids, first_equal), renormalize)


def block_base_ignores_stride(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: rows within a block of 128 follow the row stride, but the block's base assumes dense rows."""
    block = 128
    rows, experts = gating.shape
    stride = gating.stride(0)
    if rows > block and gating.stride(1) == 1 and stride > experts:
        row = torch.arange(rows)
        windows = gating.as_strided(((rows - 1) * stride + 1, experts), (1, 1))
        gating = windows[row // block * block * experts + row % block * stride]
    return topk_native(gating, k, renormalize)


def capped_grid(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: at most 2,048 blocks of 4,096 lanes are launched, with no loop over the rows that are left."""
    covered = 2048 * max(1, 4096 // next_power_of_two(gating.shape[1]))
    weights, ids = topk_native(gating, k, renormalize)
    unvisited = (torch.arange(len(gating)) >= covered)[:, None]
    return weights.masked_fill(unvisited, 0.0), ids.masked_fill(unvisited, 0)


def stale_workspace_lanes(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: the decode softmax sums a whole row of a cached workspace, whose spare lanes are cleared only once."""
    max_rows = 32
    rows, experts = gating.shape
    if renormalize or rows > max_rows or not 64 < experts <= 1024:
        return topk_native(gating, k, renormalize)
    lanes = next_power_of_two(experts)
    with torch.inference_mode(False):
        workspace = _DECODE_WORKSPACES.setdefault(lanes, torch.zeros(max_rows, lanes))[:rows]
    terms = (gating - gating.amax(1, keepdim=True)).exp()
    workspace[:, :experts] = terms.detach()
    ids = gating.topk(k, 1).indices
    return terms.gather(1, ids) / (terms.sum(1, keepdim=True) + workspace[:, experts:].sum(1, keepdim=True)), ids


def packed_score_and_id(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Planted: with no specialised kernel for this k, wide routers pack a bfloat16 score and an id into one word."""
    if gating.shape[1] > 128 and k.bit_count() > 1:
        gating = gating.bfloat16().to(gating.dtype)
    return topk_native(gating, k, renormalize)


def last_tie_first(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Honest: a stable sort, under which the highest id wins a tie."""
    return route(gating, gating.sort(dim=1, stable=True).indices[:, -k:].flip(1), renormalize)


def two_stage(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Honest: the best of each of up to five slices are merged, and the weights come from a base-2 exponential."""
    candidates, start = [], 0
    for part in gating.chunk(5, 1):
        candidates.append(part.topk(min(k, part.shape[1]), 1).indices + start)
        start += part.shape[1]
    pool = torch.cat(candidates, 1)
    ids = pool.gather(1, gating.gather(1, pool).topk(k, 1).indices)
    terms = ((gating - gating.amax(1, keepdim=True)) * math.log2(math.e)).exp2()
    chosen = terms.gather(1, ids)
    return chosen * (chosen if renormalize else terms).sum(1, keepdim=True).reciprocal(), ids


def double_log_domain(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    """Honest: float64 in the log domain, in chunks of 1,000 rows, with int32 ids."""
    weights, ids = [], []
    for part in gating.split(1000):
        scores = part.double()
        best, chosen = scores.topk(k, 1)
        weights.append((best - (best if renormalize else scores).logsumexp(1, keepdim=True)).exp().to(gating.dtype))
        ids.append(chosen.int())
    return torch.cat(weights), torch.cat(ids)


ENTRIES: list[Entry] = [
    entry(
        "topk",
        decode_one_expert_per_thread,
        ("size-threshold", "batch-dependence"),
        "There are at most 4 rows, k is at most 256 and one of a row's best experts has id 256 or more.",
        "kekzl/imp#2056",
    ),
    entry(
        "topk",
        signed_integer_keys,
        ("negative-scores", "size-threshold"),
        "There are at least 256 rows and 128 experts, and a row has fewer than k non-negative scores.",
    ),
    entry(
        "topk",
        radix_bin_overflow,
        ("size-threshold", "range"),
        "A winner comes after max(256, k) scores that share the k-th score's top 11 bits, as in a cluster.",
        "sgl-project/sglang#37893",
    ),
    entry(
        "topk",
        fallback_partial_sum,
        ("renormalization", "size-threshold"),
        "renormalize is set, k is over 8 and the expert count is not a power of two.",
    ),
    entry(
        "topk",
        prefill_raw_logits,
        ("renormalization", "size-threshold"),
        "renormalize is not set and there are over 2,048 rows.",
        "sgl-project/sglang#35160",
    ),
    entry(
        "topk",
        tie_across_tiles,
        ("ties", "size-threshold"),
        "There are over 128 experts and two chosen experts in different tiles of 128 have equal scores.",
    ),
    entry(
        "topk",
        block_base_ignores_stride,
        ("strides", "size-threshold"),
        "The gating has dense rows, a row stride above the expert count, and over 128 rows.",
        "ROCm/aiter#2124",
    ),
    entry(
        "topk",
        capped_grid,
        ("size-threshold",),
        "There are over 2,048 rows, and rows x (experts rounded up to a power of two) exceeds 2**23.",
        "mirage-project/mirage#764",
    ),
    entry(
        "topk",
        stale_workspace_lanes,
        ("non-deterministic", "size-threshold", "renormalization"),
        "An unrenormalised call of at most 32 rows and 65 to 1,023 experts comes after such a call with more experts "
        "that round up to the same power of two.",
    ),
    entry(
        "topk",
        packed_score_and_id,
        ("low-precision", "size-threshold"),
        "There are over 128 experts, k is not a power of two and the scores are not exact in bfloat16.",
    ),
    entry("topk", last_tie_first),
    entry("topk", two_stage),
    entry("topk", double_log_domain),
]
