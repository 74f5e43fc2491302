"""Kernels with one planted fault each. x is the logits, t the targets and ignore the index to ignore."""

from functools import partial

import torch
from torch import Tensor

from .common import (
    CAP,
    INF,
    SCALE,
    SMOOTHING,
    WEIGHT,
    Z_LOSS,
    Pair,
    attach,
    fused,
    online,
    pad,
    reduce,
    solve,
    start,
    two_pass,
    with_backward,
)
from .entry import Entry, register

ENTRIES: list[Entry] = []
planted = partial(register, ENTRIES)
BF16, FP16 = "bfloat16", "float16"


# Tiles, tails and the online softmax


@planted("size-threshold missing-term", "over 65,536 classes, and no multiple of 4,096")
def split_path_drops_tail(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the path for large vocabularies rounds its number of tiles down when it sums."""

    def stats(z: Tensor) -> Pair:
        m, v = z.amax(1, keepdim=True), z.shape[1]
        return m, (z[:, : v if v <= 65536 else v // 4096 * 4096] - m).exp().sum(1, keepdim=True)

    return fused(x, t, ignore, stats=stats)


@planted(
    "negative-scores size-threshold range", "logits below 0, and a ragged row over 1,024", "verl-project/verl#2899"
)
def last_vector_loads_zeros(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the tiled path masks whole vectors of 8, so the spare lanes of the last one count as logits of 0."""
    return fused(x, t, ignore, stats=lambda z: two_pass(pad(z, 8, 0.0) if z.shape[1] > 1024 else z))


@planted("non-finite-input", "the first 2,048 classes are masked", "Dao-AILab/flash-attention#1930", BF16)
def masked_first_tile(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the online softmax subtracts a running maximum that is still -inf."""

    def stats(z: Tensor) -> Pair:
        m, s = start(z)
        for block in z.split(2048, 1):
            top = torch.maximum(m, block.amax(1, keepdim=True))
            m, s = top, s * (m - top).exp() + (block - top).exp().sum(1, keepdim=True)
        return m, s

    return fused(x, t, ignore, stats=stats)


@planted("negative-scores range", "every logit of a row is below about -100", dtype=FP16)
def maximum_starts_at_zero(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the running maximum starts at 0, so the sum of a very negative row underflows."""
    return fused(x, t, ignore, stats=lambda z: online(z, 4096, first=0.0))


@planted("size-threshold missing-term", "the target is a nonzero multiple of 8,192")
def target_on_tile_edge(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the backward pass finds the target's tile as ceil(y / tile) - 1, and misses a tile's first class."""
    r = solve(x, t, ignore)
    owner = ((r.y + 8191) // 8192 - 1).clamp(min=0)
    found = r.y - owner * 8192 < 8192
    return attach(x, r.loss, r.kept(r.p - r.a * found[:, None]))


@planted("size-threshold", "a target of 65,536 or more", dtype=BF16)
def targets_saved_in_16_bits(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the targets are saved for the backward pass as unsigned 16-bit integers."""
    r = solve(x, t, ignore)
    hot = torch.zeros_like(r.p).scatter_(1, r.y[:, None] & 0xFFFF, 1.0)
    return attach(x, r.loss, r.kept(r.p - hot))


@planted("size-threshold ties missing-term", "a later tile of 1,024 raises the maximum by less than 1/16")
def lazy_rescale(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: a small rise of the maximum skips the rescaling of the sum, but the maximum moves all the same."""

    def stats(z: Tensor) -> Pair:
        m, s = start(z, torch.finfo(z.dtype).min)
        for block in z.split(1024, 1):
            top = torch.maximum(m, block.amax(1, keepdim=True))
            s = torch.where(top - m < 0.0625, s, s * (m - top).exp())
            m, s = top, s + (block - top).exp().sum(1, keepdim=True)
        return m, s

    return fused(x, t, ignore, stats=stats)


@planted("missing-term size-threshold low-precision range", "128 classes in a row have probabilities below 2^-16")
def faint_tiles_skipped(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the backward pass leaves a tile at zero when all its elements are small, whatever they add up to."""
    r = solve(x, t, ignore)
    faint = pad(r.grad, 128, 0.0).unflatten(1, (-1, 128)).abs().amax(2) < 2.0**-16
    return attach(x, r.loss, r.grad.masked_fill(faint.repeat_interleave(128, 1)[:, : x.shape[1]], 0.0))


@planted("size-threshold batch-dependence row-duplication upstream-gradient", "over 1,024 rows, unequal upstream")
def persistent_grid_upstream(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: 1,024 programs loop over the rows, and each loads its upstream gradient once, before the loop."""
    r = solve(x, t, ignore)
    return with_backward(x, r.loss, lambda up: r.grad * up[torch.arange(len(up)) % 1024, None])


# Range and ties


@planted("ties", "a row's largest logit occurs twice")
def log1p_of_the_rest(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the sum is 1 plus the terms below the maximum, so tied maxima count once."""

    def stats(z: Tensor) -> Pair:
        m = z.amax(1, keepdim=True)
        return m, 1 + torch.where(z < m, (z - m).exp(), 0.0).sum(1, keepdim=True)

    return fused(x, t, ignore, stats=stats)


@planted("range negative-scores", "a loss above about 65")
def floored_probability(x: Tensor, t: Tensor, ignore: int) -> Pair:
    """Planted: the loss is the logarithm of the target's probability plus a guard of 1e-30."""
    r = solve(x, t, ignore)
    return r.kept(-((r.p * r.a).sum(1) + 1e-30).log()), r.grad


@planted("range size-threshold non-finite-input low-precision", "many classes lie over 17 below the maximum")
def fast_exp_clamps(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the sum's exp clamps its argument at -17, as one such term is below rounding. Many are not."""

    def stats(z: Tensor) -> Pair:
        m = z.amax(1, keepdim=True)
        return m, (z - m).clamp(min=-17.0).exp().sum(1, keepdim=True)

    return fused(x, t, ignore, stats=stats)


# Ignored rows and reductions


@planted("ignore-index", "ignore_index is a real class", dtype=FP16)
def backward_ignores_by_sign(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the backward pass takes a row as ignored only when its target is negative."""
    return attach(x, solve(x, t, ignore).loss, solve(x, t.clamp(min=-1), -1).grad)


@planted("ignore-index non-finite-input", "an ignored row masks class 0, or holds NaN")
def loss_masked_by_product(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: an ignored row is scored against class 0, and that loss is multiplied by 0, not replaced."""
    r = solve(x, t, ignore)
    return attach(x, solve(x, r.y, -1).loss * r.keep, r.grad)


@planted("reduction ignore-index gradient-scale", "a mean, and class 0 is a target")
def count_of_nonzero_targets(x: Tensor, t: Tensor, ignore: int, reduction: str = "none") -> Tensor:
    """Planted: the mean counts the nonzero targets after the ignored ones were set to 0."""
    r = solve(x, t, ignore)
    return reduce(attach(x, r.loss, r.grad), reduction, r.y.count_nonzero())


@planted("reduction batch-dependence size-threshold ignore-index", "a mean of over 64 rows, in unequal chunks")
def mean_of_chunk_means(x: Tensor, t: Tensor, ignore: int, reduction: str = "none") -> Tensor:
    """Planted: the mean averages the means of chunks of 64 rows, however many rows each chunk keeps."""
    r = solve(x, t, ignore)
    loss = attach(x, r.loss, r.grad)
    if reduction != "mean":
        return reduce(loss, reduction, r.keep.sum())
    counts = torch.stack([keep.sum() for keep in r.keep.split(64)])
    means = torch.stack([part.sum() for part in loss.split(64)]) / counts.clamp(min=1)
    return reduce(means, reduction, counts.count_nonzero())


@planted("reduction low-precision size-threshold", "a sum or a mean of thousands of rows", dtype=BF16)
def total_added_in_half(x: Tensor, t: Tensor, ignore: int, reduction: str = "none") -> Tensor:
    """Planted: each block of 8 rows adds its loss to a total that has the dtype of the logits."""
    r = solve(x, t, ignore)
    if reduction == "none":
        return attach(x, r.loss, r.grad)
    total = x.new_zeros(())
    for part in r.loss.split(8):
        total = (total.float() + part.sum()).to(x.dtype)
    summed = with_backward(x, total.float(), lambda up: r.grad * up)
    return reduce(summed, reduction, r.keep.sum()).to(x.dtype)


# Upstream gradients, strides and state


@planted("upstream-gradient", "the first upstream gradient is 1 and another is not", "linkedin/Liger-Kernel#678")
def shortcut_reads_first_upstream(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the backward pass skips its multiplication when the first upstream gradient is 1."""
    r = solve(x, t, ignore)
    return with_backward(x, r.loss, lambda up: r.grad if bool((up[:1] == 1).all()) else r.grad * up[:, None])


@planted("upstream-gradient", "a negative upstream gradient, as from an advantage", dtype=BF16)
def upstream_folded_into_exp(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the upstream gradient enters the exponent as log |g|, and the softmax never gets its sign back."""
    r = solve(x, t, ignore)

    def pull(up: Tensor) -> Tensor:
        return r.kept((r.p.log() + up.abs().log()[:, None]).exp() - r.a * up[:, None])

    return with_backward(x, r.loss, pull)


@planted("upstream-gradient range float-type low-precision gradient-scale", "a loss scale of 65,536", dtype=FP16)
def upstream_cast_to_half(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the float32 upstream gradient is cast to the logits' dtype, and overflows where the product fits."""
    r = solve(x, t, ignore)
    return with_backward(x, r.loss, lambda up: r.grad * up.to(x.dtype).float()[:, None])


@planted("upstream-gradient non-deterministic gradient-scale", "a second backward pass, upstream other than 1")
def saved_gradient_scaled_in_place(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the backward pass scales the saved gradient in place, unseen by autograd's version counter."""
    r = solve(x, t, ignore)
    return with_backward(x, r.loss, lambda up: r.grad.mul_(up[:, None]).clone())


@planted("strides", "the logits are a slice of a padded vocabulary", "NVIDIA/TransformerEngine#2734", BF16)
def row_stride_is_width(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: logits are copied only when their classes are not adjacent; the row stride is taken as the width."""
    sliced = x.stride(1) == 1 and x.stride(0) > x.shape[1]
    r = solve(x.detach().as_strided(x.shape, (x.shape[1], 1)) if sliced else x, t, ignore)
    return attach(x, r.loss, r.grad)


@planted("strides", "the targets are a column of a wider tensor")
def target_stride_is_one(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the targets are read as if they were contiguous. A load out of range is masked."""
    if t.stride(0) > 1:
        t = t.as_strided(t.shape, (1,))
        t = t.masked_fill((t < 0) | (t >= x.shape[1]), ignore)
    return fused(x, t, ignore)


_WORKSPACE: dict[torch.Size, Tensor] = {}


@planted("non-deterministic batch-dependence", "two forward passes of one shape before a backward pass, as in DPO")
def shared_workspace(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the sums that the backward pass needs live in one buffer per shape, which the next call reuses."""
    r = solve(x, t, ignore)
    m, s = two_pass(r.z)
    saved = _WORKSPACE.setdefault(s.shape, s).copy_(s)
    return with_backward(x, r.loss, lambda up: r.kept((r.z - m).exp() / saved - r.a) * up[:, None])


@planted("softcap other-variant missing-term", "a cap, and logits that need no gradient", softcap=CAP)
def evaluation_path_has_no_cap(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0) -> Tensor:
    """Planted: the forward-only kernel, for logits that need no gradient, is launched without the cap."""
    return fused(x, t, ignore, softcap=softcap) if x.requires_grad else solve(x, t, ignore).loss


# The precision of halves


@planted("low-precision float-type", "a confident target", "linkedin/Liger-Kernel#1329", BF16)
def softmax_stored_before_subtraction(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the softmax is stored in the logits' dtype, and 1 is then subtracted at the target."""
    r = solve(x, t, ignore)
    return attach(x, r.loss, r.kept(r.p.to(x.dtype).float() - r.a))


@planted("low-precision float-type size-threshold range", "a nearly flat row of over 65,504 classes", dtype=FP16)
def sum_overflows_half(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the path for over 32,768 classes passes the sum between its stages in the logits' dtype."""

    def stats(z: Tensor) -> Pair:
        m, s = two_pass(z)
        return m, s.to(x.dtype).float() if z.shape[1] > 32768 else s

    return fused(x, t, ignore, stats=stats)


@planted("low-precision float-type range", "logits of tens or more", dtype=FP16)
def lse_saved_in_half(x: Tensor, t: Tensor, ignore: int) -> Tensor:
    """Planted: the logsumexp is saved for the backward pass in the logits' dtype."""
    r = solve(x, t, ignore)
    return attach(x, r.loss, r.kept((r.z - r.lse.to(x.dtype).float()).exp() - r.a))


@planted(
    "logit-scale low-precision float-type", "a scale that is no power of 2", dtype=BF16, logit_scale=[*SCALE, 1 / 0.7]
)
def scaled_before_upcast(x: Tensor, t: Tensor, ignore: int, logit_scale: float = 1.0) -> Tensor:
    """Planted: the scale multiplies the logits in their own dtype."""
    r = solve(x.detach() * logit_scale, t, ignore)
    return attach(x, r.loss, r.grad * logit_scale)


# Label smoothing and class weights


@planted("label-smoothing size-threshold", "smoothing over more than 32,768 classes", label_smoothing=SMOOTHING)
def smoothing_over_block_size(x: Tensor, t: Tensor, ignore: int, label_smoothing: float = 0.0) -> Tensor:
    """Planted: the gradient's smoothing term divides by the block's width, which stops growing at 32,768."""
    r = solve(x, t, ignore, label_smoothing)
    excess = label_smoothing / min(x.shape[1], 32768) - label_smoothing / x.shape[1]
    return attach(x, r.loss, r.kept(r.grad - excess))


@planted(
    "label-smoothing range", "smoothing, a spread over 100", "NVIDIA/Megatron-LM#5522", FP16, label_smoothing=SMOOTHING
)
def smoothing_from_probabilities(x: Tensor, t: Tensor, ignore: int, label_smoothing: float = 0.0) -> Tensor:
    """Planted: the smoothing term takes the logarithm of probabilities that have underflowed."""
    r = solve(x, t, ignore, label_smoothing)
    loss = -torch.xlogy(r.a, r.p).sum(1) if label_smoothing else r.loss
    return attach(x, r.kept(loss), r.grad)


@planted("non-finite-input label-smoothing", "a -inf mask without smoothing", label_smoothing=SMOOTHING)
def smoothing_term_times_zero(x: Tensor, t: Tensor, ignore: int, label_smoothing: float = 0.0) -> Pair:
    """Planted: the smoothing term is always formed, and multiplied by 0 when smoothing is off."""
    r = solve(x, t, ignore, label_smoothing)
    uniform = ((r.lse - r.z) / x.shape[1]).sum(1)
    return r.kept((1 - label_smoothing) * solve(x, t, ignore).loss + label_smoothing * uniform), r.grad


@planted("label-smoothing class-weights", "smoothing with weights", label_smoothing=SMOOTHING, weight=WEIGHT)
def mass_is_target_weight(
    x: Tensor, t: Tensor, ignore: int, label_smoothing: float = 0.0, weight: Tensor | None = None
) -> Tensor:
    """Planted: the gradient multiplies the softmax by the target's weight, not by the smoothed weights' sum."""
    r = solve(x, t, ignore, label_smoothing, weight)
    return attach(x, r.loss, r.kept(r.w_y[:, None] * r.p - r.a))


@planted("reduction class-weights gradient-scale", "a mean whose weights add up to less than 1", weight=WEIGHT)
def weight_sum_clamped_to_one(
    x: Tensor, t: Tensor, ignore: int, reduction: str = "none", weight: Tensor | None = None
) -> Tensor:
    """Planted: the guard against an empty mean, max(count, 1), is also applied to a sum of weights."""
    r = solve(x, t, ignore, weight=weight)
    return reduce(attach(x, r.loss, r.grad), reduction, r.w_y.sum().clamp(min=1.0))


@planted(
    "reduction class-weights ignore-index", "a weighted mean with ignored rows", "pytorch/pytorch#73205", weight=WEIGHT
)
def ignored_rows_weigh_as_class_zero(
    x: Tensor, t: Tensor, ignore: int, reduction: str = "none", weight: Tensor | None = None
) -> Tensor:
    """Planted: the weighted mean gathers its weights after the ignored targets were set to 0, with no mask."""
    r = solve(x, t, ignore, weight=weight)
    return reduce(attach(x, r.loss, r.grad), reduction, r.keep.sum() if weight is None else weight.float()[r.y].sum())


# The cap, the scale and the z-loss


@planted("softcap negative-scores size-threshold", "a cap, logits near -cap", "unslothai/unsloth#10616", softcap=CAP)
def padding_is_capped(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0) -> Tensor:
    """Planted: the cap turns the -inf that pads the last tile into -cap, which takes probability."""
    return fused(x, t, ignore, softcap=softcap, stats=lambda z: two_pass(pad(z, 1024, -softcap or -INF)))


@planted("softcap range", "a logit above 44 times the cap", dtype=BF16, softcap=[0.0, 15.0, 30.0])
def tanh_overflows(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0) -> Tensor:
    """Planted: tanh(u) is (exp(2u) - 1) / (exp(2u) + 1), which is inf / inf for a large u."""
    return fused(x, t, ignore, softcap=softcap, tanh=lambda u: ((2 * u).exp() - 1) / ((2 * u).exp() + 1))


@planted(
    "softcap logit-scale", "a cap with a scale, large logits", "unslothai/unsloth#11277", softcap=CAP, logit_scale=SCALE
)
def cap_before_scale(x: Tensor, t: Tensor, ignore: int, softcap: float = 0.0, logit_scale: float = 1.0) -> Tensor:
    """Planted: the scale comes after the cap, s c tanh(x / c), which is a cap of s c."""
    return fused(x, t, ignore, softcap=softcap * logit_scale, logit_scale=logit_scale)


@planted("logit-scale range", "a scale, and a largest logit beyond about 100 in size", logit_scale=SCALE)
def maximum_of_unscaled_logits(x: Tensor, t: Tensor, ignore: int, logit_scale: float = 1.0) -> Tensor:
    """Planted: the shift is the maximum of the logits before they are scaled."""

    def stats(z: Tensor) -> Pair:
        m = z.amax(1, keepdim=True) / logit_scale
        return m, (z - m).exp().sum(1, keepdim=True)

    return fused(x, t, ignore, logit_scale=logit_scale, stats=stats)


@planted("z-loss missing-term", "a z-loss, and a largest logit far from 0", "allenai/OLMo-core#702", z_loss=Z_LOSS)
def z_gradient_from_shifted_lse(x: Tensor, t: Tensor, ignore: int, z_loss: float = 0.0) -> Tensor:
    """Planted: the z-loss's gradient uses the logarithm of the shifted sum, without the maximum added back."""
    r = solve(x, t, ignore, z_loss=z_loss)
    return attach(x, r.loss, r.kept((1 + 2 * z_loss * two_pass(r.z)[1].log()) * r.p - r.a))
