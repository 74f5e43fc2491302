"""Kernels with one planted fault each. Every step that a kernel does not replace is correct."""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from . import core
from .core import CAP, INF, SCALE, SMOOTH, WEIGHT, Z_LOSS, Rows, fused, one_hot, pad, pick, probs, shift
from .entry import Entry, register

ENTRIES: list[Entry] = []
planted = partial(register, ENTRIES)


@lru_cache(maxsize=4)
def _workspace(owner: str, *shape: int) -> Tensor:
    """A buffer that is allocated once and then reused by calls of the same shape."""
    return torch.zeros(shape)


@planted("padding negative-scores range", "A partial block and a row below about -90.", "verl-project/verl#2899")
def zero_in_the_maximum(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: lanes past the end of a block of 1,024 load 0, and are masked in the sum but not in the maximum."""

    def lse(z: Tensor) -> Tensor:
        top = pad(z, 1024, 0.0).amax(1)
        return top + torch.exp(z - top[:, None]).sum(1).log()

    return fused(logits, targets, ignore_index, lse=lse)


@planted(
    "padding negative-scores", "A cap, a partial block and a row near -cap.", "unslothai/unsloth#10616", softcap=CAP
)
def capped_padding(logits: Tensor, targets: Tensor, ignore_index: int, softcap: float = 0.0) -> Tensor:
    """Planted: the cap turns the -inf that fills a block of 512 into -cap, which takes probability."""
    fill = -softcap if softcap else -INF
    return fused(logits, targets, ignore_index, lse=lambda z: core.logsumexp(pad(z, 512, fill)), softcap=softcap)


@planted("size-threshold padding", "Over 32,768 classes, no multiple of 8, and mass in the last few.", dtype="float16")
def vector_remainder(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the path for wide rows loads 8 classes at a time and has no loop for the remainder."""
    classes = logits.shape[1]
    end = classes - classes % 8 if classes > 32768 else classes
    return fused(logits, targets, ignore_index, lse=lambda z: core.logsumexp(z[:, :end]))


@planted("non-finite-input", "The first 2,048 classes are all -inf.", "Dao-AILab/flash-attention#1930", "bfloat16")
def masked_first_tile(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the online softmax subtracts a running maximum that is still -inf."""

    def lse(z: Tensor) -> Tensor:
        top, total = torch.full((len(z),), -INF), torch.zeros(len(z))
        for tile in z.split(2048, 1):
            new = torch.maximum(top, tile.amax(1))
            top, total = new, total * torch.exp(top - new) + torch.exp(tile - new[:, None]).sum(1)
        return top + total.log()

    return fused(logits, targets, ignore_index, lse=lse)


@planted("size-threshold missing-term", "A tile of 8,192 raises the running maximum by less than 1/8.")
def lazy_rescale(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: a small rise of the maximum skips the rescaling of the sum, yet the new maximum is adopted."""

    def lse(z: Tensor) -> Tensor:
        top, total = torch.full((len(z),), -INF), torch.zeros(len(z))
        for tile in z.split(8192, 1):
            new = torch.maximum(top, tile.amax(1))
            total = torch.where(new - top < 0.125, total, total * torch.exp(top - shift(new)))
            top, total = new, total + torch.exp(tile - shift(new)[:, None]).sum(1)
        return top + total.log()

    return fused(logits, targets, ignore_index, lse=lse)


@planted("size-threshold missing-term", "A target that is a positive multiple of 16,384.")
def target_on_the_seam(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the backward pass gives a chunk's first class to the chunk before, where no lane matches it."""

    def back(r: Rows, up: Tensor) -> Tensor:
        lane = r.y - (r.y - 1).clamp(min=0) // 16384 * 16384
        return (probs(r) - one_hot(r) * (lane < 16384)[:, None]) * up[:, None]

    return fused(logits, targets, ignore_index, back=back)


@planted("integer-type size-threshold", "A target of 65,536 or more.", dtype="bfloat16")
def sixteen_bit_targets(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the targets are saved for the backward pass as unsigned 16-bit integers."""

    def back(r: Rows, up: Tensor) -> Tensor:
        r.y = r.y & 0xFFFF
        return core.backward(r, up)

    return fused(logits, targets, ignore_index, back=back)


@planted("batch-dependence range", "Rows in one group of 4 whose maxima are over about 90 apart.")
def shared_maximum(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: a program takes 4 rows and reduces its maximum over both axes."""

    def lse(z: Tensor) -> Tensor:
        tops = torch.where(targets != ignore_index, z.amax(1), -INF)
        top = pad(tops[None], 4, -INF).view(-1, 4).amax(1).repeat_interleave(4)[: len(z)]
        return top + torch.exp(z - top[:, None]).sum(1).log()

    return fused(logits, targets, ignore_index, lse=lse)


@planted("ties", "The largest logit of a row occurs more than once.", dtype="float16")
def log1p_of_the_rest(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the maximum is left out of a log1p sum by its value, not by its position."""

    def lse(z: Tensor) -> Tensor:
        top = z.amax(1, keepdim=True)
        return top[:, 0] + torch.where(z < top, torch.exp(z - top), 0.0).sum(1).log1p()

    return fused(logits, targets, ignore_index, lse=lse)


@planted("range", "A target whose probability is under 1e-20.")
def floored_probability(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the loss is the logarithm of a probability with a floor, so it never passes 46."""
    return fused(logits, targets, ignore_index, reduction, loss=lambda r: -pick(probs(r), r.y).clamp(min=1e-20).log())


@planted("non-finite-input", "A -inf in the same tile of 128 classes as the target.")
def target_by_product(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the tile that holds the target picks it out by a product with a one-hot vector."""

    def loss(r: Rows) -> Tensor:
        return r.lse - pick(pad(r.z * one_hot(r), 128, 0.0).unflatten(1, (-1, 128)).sum(2), r.y // 128)

    return fused(logits, targets, ignore_index, loss=loss)


@planted("missing-term size-threshold low-precision", "128 classes in a row under 2^-12 each.", dtype="bfloat16")
def filtered_gradient(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: tiles whose gradient looks negligible are skipped, though together they hold much of the mass."""

    def back(r: Rows, up: Tensor) -> Tensor:
        tiles = pad(core.row_grad(r), 128, 0.0).unflatten(1, (-1, 128))
        tiles = torch.where(tiles.abs().amax(2, keepdim=True) < 2**-12, 0.0, tiles)
        return tiles.flatten(1)[:, : r.x.shape[1]] * up[:, None]

    return fused(logits, targets, ignore_index, back=back)


@planted("low-precision", "A confident and correct row.", "linkedin/Liger-Kernel#1329", "bfloat16")
def rounded_before_subtracting(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the probabilities are stored in bfloat16, and the target's is read back to subtract 1."""

    def back(r: Rows, up: Tensor) -> Tensor:
        return torch.where(one_hot(r) > 0, probs(r).to(logits.dtype).float() - 1, probs(r)) * up[:, None]

    return fused(logits, targets, ignore_index, back=back)


@planted("low-precision", "A logsumexp of some tens or more.", dtype="float16")
def half_saved_logsumexp(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the buffer that carries the logsumexp to the backward pass has the dtype of the logits."""

    def back(r: Rows, up: Tensor) -> Tensor:
        r.lse = r.lse.to(logits.dtype).float()
        return core.backward(r, up)

    return fused(logits, targets, ignore_index, back=back)


@planted("low-precision upstream-gradient range", "A loss scale and probabilities under 1e-6.", dtype="float16")
def loss_scale_too_late(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the gradient underflows in float16 before the upstream gradient, with its loss scale, multiplies it."""
    return fused(logits, targets, ignore_index, back=lambda r, up: core.row_grad(r).to(logits.dtype) * up[:, None])


@planted("low-precision", "A scale of 0.3 and large logits.", "", "bfloat16", logit_scale=[1.0, 0.3])
def scaled_before_upcast(logits: Tensor, targets: Tensor, ignore_index: int, logit_scale: float = 1.0) -> Tensor:
    """Planted: the logits are scaled while they are still bfloat16."""
    z = (logits.detach() * logit_scale).float()
    return fused(logits, targets, ignore_index, scores=lambda r: z, logit_scale=logit_scale)


@planted("low-precision reduction size-threshold", "A sum or mean over many hundreds of rows.", dtype="bfloat16")
def half_atomic_total(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: each program adds the sum of its 4 rows to a total that is kept in bfloat16."""
    losses = fused(logits, targets, ignore_index)
    if reduction == "none":
        return losses
    total = torch.zeros(())
    for part in losses.detach().split(4):
        total = (total + part.sum()).to(logits.dtype).float()
    total = core.Attach.apply(losses, total, lambda up: up.expand(len(logits)))
    return core.reduce(total, reduction, (targets != ignore_index).sum())


@planted("upstream-gradient", "The first upstream gradient is 1 and another is not.", "linkedin/Liger-Kernel#678")
def unit_upstream_shortcut(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the test that skips a multiplication by 1 reads only the first row's upstream gradient."""

    def back(r: Rows, up: Tensor) -> Tensor:
        return core.row_grad(r) if up[0] == 1 else core.backward(r, up)

    return fused(logits, targets, ignore_index, reduction, back=back)


@planted("upstream-gradient", "A negative upstream gradient, as from a negative advantage.", dtype="bfloat16")
def upstream_in_the_exponent(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the size of the upstream gradient is folded into the exponent, and its sign is never restored."""

    def back(r: Rows, up: Tensor) -> Tensor:
        return torch.exp(r.z - r.lse[:, None] + up.abs().log()[:, None]) - one_hot(r) * up[:, None]

    return fused(logits, targets, ignore_index, back=back)


@planted("strides", "Logits that are a slice of wider rows.", "NVIDIA/TransformerEngine#2734")
def dense_row_stride(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: only the last axis is made contiguous, and the backward pass takes the width for the row stride."""

    def back(r: Rows, up: Tensor) -> Tensor:
        if r.x.stride(1) == 1 and r.x.stride(0) > r.x.shape[1]:
            r.z = r.x.as_strided(r.x.shape, (r.x.shape[1], 1))
        return core.backward(r, up)

    return fused(logits, targets, ignore_index, back=back)


@planted("strides", "Targets that are a strided view, such as one column of a batch.")
def dense_targets(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the targets are read as if they were contiguous."""
    read = targets.as_strided(targets.shape, (min(targets.stride(0), 1),))
    return fused(logits, torch.where(read == ignore_index, read, read.clamp(0, logits.shape[1] - 1)), ignore_index)


@planted("ignore-index reduction gradient-scale", "A mean with rows ignored by a real class, such as a padding token.")
def count_by_sign(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the mean counts the targets that are not negative."""
    return fused(logits, targets, ignore_index, reduction, divisor=lambda r: (targets >= 0).sum())


@planted("ignore-index non-finite-input", "An ignored row that holds NaN or +inf, or only -inf.", dtype="float16")
def ignored_by_product(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the gradient of an ignored row is multiplied by 0 instead of being replaced."""
    return fused(logits, targets, ignore_index, reduction, store=lambda r, grad: grad * r.keep[:, None])


@planted("reduction gradient-scale", "A weighted mean whose kept targets weigh under 1 in all.", weight=WEIGHT)
def divisor_at_least_one(
    logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any
) -> Tensor:
    """Planted: the guard against an empty mean also raises a small sum of weights to 1."""
    return fused(logits, targets, ignore_index, reduction, divisor=lambda r: core.divisor(r).clamp(min=1), **v)


@planted("reduction size-threshold ignore-index", "A mean over more than 128 rows whose chunks keep unequal numbers.")
def mean_of_means(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the mean is the plain average of the means of chunks of 128 rows."""
    losses, keep = fused(logits, targets, ignore_index), targets != ignore_index
    if reduction != "mean" or not keep.any():
        return core.reduce(losses, reduction, keep.sum())
    return torch.stack([part.sum() / k.sum() for part, k in zip(losses.split(128), keep.split(128)) if k.any()]).mean()


@planted("row-duplication reduction size-threshold padding", "A sum or mean over more than 32 rows, no multiple of 4.")
def clamped_last_row(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: large batches are summed 4 rows at a time, and indices past the end are clamped but not masked."""
    losses, rows = fused(logits, targets, ignore_index), len(logits)
    if reduction != "none" and rows > 32:
        losses = losses[torch.arange(rows + -rows % 4).clamp(max=rows - 1)]
    return core.reduce(losses, reduction, (targets != ignore_index).sum())


@planted("other-variant missing-term", "Smoothing together with class weights.", label_smoothing=SMOOTH, weight=WEIGHT)
def one_weight_per_row(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none", **v: Any) -> Tensor:
    """Planted: the smoothing term takes the target's weight instead of each class's own."""
    weight, keep = v.pop("weight", None), targets != ignore_index
    weights = keep.float() if weight is None else weight.float()[torch.where(keep, targets, 0)] * keep
    return core.reduce(fused(logits, targets, ignore_index, **v) * weights, reduction, weights.sum())


@planted("range", "Smoothing and logits spread over about 100.", "NVIDIA/Megatron-LM#5522", label_smoothing=SMOOTH)
def log_of_probabilities(logits: Tensor, targets: Tensor, ignore_index: int, label_smoothing: float = 0.0) -> Tensor:
    """Planted: the smoothing term takes the logarithm of probabilities that may have underflowed."""

    def loss(r: Rows) -> Tensor:
        uniform = -probs(r).log().mean(1) if label_smoothing else 0.0
        return (1 - label_smoothing) * (r.lse - pick(r.z, r.y)) + label_smoothing * uniform

    return fused(logits, targets, ignore_index, loss=loss, label_smoothing=label_smoothing)


@planted(
    "missing-term other-variant", "Smoothing, a scale and a mean far from 0.", label_smoothing=SMOOTH, logit_scale=SCALE
)
def unscaled_smoothing_sum(logits: Tensor, targets: Tensor, ignore_index: int, **v: Any) -> Tensor:
    """Planted: the sum of logits for the smoothing term is taken before they are scaled."""

    def loss(r: Rows) -> Tensor:
        uniform = r.lse - (r.x / r.x.shape[1]).sum(1) if r.label_smoothing else 0.0
        return (1 - r.label_smoothing) * (r.lse - pick(r.z, r.y)) + r.label_smoothing * uniform

    return fused(logits, targets, ignore_index, loss=loss, **v)


@planted("missing-term gradient-scale other-variant", "A z-loss with class weights.", z_loss=Z_LOSS, weight=WEIGHT)
def weighted_z_gradient(logits: Tensor, targets: Tensor, ignore_index: int, **v: Any) -> Tensor:
    """Planted: the backward pass applies the target's weight to the z-loss too."""

    def back(r: Rows, up: Tensor) -> Tensor:
        weights = up if r.weight is None else up * r.weight.float()[r.y]
        return core.score_grad(r, one_hot(r)) * weights[:, None]

    return fused(logits, targets, ignore_index, back=back, **v)


@planted("other-variant", "A cap with a scale.", "unslothai/unsloth#11277", "bfloat16", softcap=CAP, logit_scale=SCALE)
def scale_after_cap(logits: Tensor, targets: Tensor, ignore_index: int, **v: Any) -> Tensor:
    """Planted: the logits are capped first and scaled second, which amounts to a cap that is scaled too."""
    v["softcap"] = v.get("softcap", 0.0) * v.get("logit_scale", 1.0)
    return fused(logits, targets, ignore_index, **v)


@planted("missing-term gradient-scale other-variant range", "Logits near or over the cap.", "", "float16", softcap=CAP)
def slope_of_capped_logits(logits: Tensor, targets: Tensor, ignore_index: int, softcap: float = 0.0) -> Tensor:
    """Planted: the cap's derivative takes the tanh of logits that are already capped."""

    def back(r: Rows, up: Tensor) -> Tensor:
        slope = 1 - torch.tanh(r.z / softcap) ** 2 if softcap else 1.0
        return core.score_grad(r) * slope * up[:, None]

    return fused(logits, targets, ignore_index, back=back, softcap=softcap)


@planted(
    "missing-term other-variant", "A z-loss and no need of a gradient.", "linkedin/Liger-Kernel#507", z_loss=Z_LOSS
)
def evaluation_path(logits: Tensor, targets: Tensor, ignore_index: int, z_loss: float = 0.0) -> Tensor:
    """Planted: the z-loss is added in the branch that prepares the gradient, which evaluation skips."""
    return fused(logits, targets, ignore_index, z_loss=z_loss if logits.requires_grad else 0.0)


@planted(
    "non-deterministic batch-dependence unexplained", "A second forward pass before the first one's backward pass."
)
def shared_logsumexp_buffer(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    """Planted: the logsumexp waits for the backward pass in a buffer that all calls with as many rows share."""
    return fused(logits, targets, ignore_index, lse=lambda z: _workspace("lse", len(z)).copy_(core.logsumexp(z)))


@planted("ignore-index non-deterministic", "An ignored row that an earlier call of the same shape kept.")
def stale_ignored_rows(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: an ignored row returns early and leaves a reused gradient buffer as it was."""

    def store(r: Rows, grad: Tensor) -> Tensor:
        buffer = _workspace("grad", *grad.shape)
        buffer[r.keep] = grad[r.keep]
        return buffer.clone()

    return fused(logits, targets, ignore_index, reduction, store=store)


@planted(
    "upstream-gradient gradient-scale non-deterministic", "A second backward pass, after an upstream that is not 1."
)
def scaled_in_place(logits: Tensor, targets: Tensor, ignore_index: int, reduction: str = "none") -> Tensor:
    """Planted: the backward pass multiplies the saved gradient in place, unseen by autograd."""
    saved: list[Tensor] = []

    def back(r: Rows, up: Tensor) -> Tensor:
        if not saved:
            saved.append(core.row_grad(r))
        return saved[0].mul_(up[:, None])

    return fused(logits, targets, ignore_index, reduction, back=back)
