"""Between the documented signature and other usual ones. These functions are pasted into reproducers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def swapped(x: Tensor) -> Tensor:
    """Time first for batch first, or the reverse, as a tensor that was made so."""
    return x.transpose(0, 1).contiguous()


def swapped_back(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `x`, from that of `swapped(x)`."""
    return grad.transpose(0, 1) if grad.dim() > 1 else grad


def packed(x: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    """Logits [N, T, U + 1, V] as [sum of T * (U + 1), V]: each sample's unpadded block, time-major, end to end."""
    import torch

    return torch.cat([each[:t, : u + 1].flatten(0, 1) for each, t, u in zip(x, frames.tolist(), labels.tolist())])


def unpacked(grad: Tensor, x: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    """The gradient of `x`, from that of `packed(x, frames, labels)`."""
    padded, blocks = grad.new_zeros(x.shape), grad.split((frames * (labels + 1)).tolist())
    for each, block, t, u in zip(padded, blocks, frames.tolist(), labels.tolist()):
        each[:t, : u + 1] = block.reshape(t, u + 1, x.shape[3])
    return padded


def in_sequences(x: Tensor) -> Tensor:
    """Rows [N, ...] as [B, T, ...]: two or three sequences if N divides into that many, and otherwise one."""
    return x.unflatten(0, (next((count for count in (2, 3) if len(x) % count == 0 < len(x) - count), 1), -1))


def in_rows(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `x`, from that of `in_sequences(x)`."""
    return grad.reshape(x.shape)


def with_flat_loss(out: Any) -> Any:
    """What a kernel returned, with losses of [B, T] as [N]."""
    loss, *others = out if isinstance(out, (tuple, list)) else [out]
    loss = loss.reshape(-1) if getattr(loss, "ndim", 0) > 1 else loss
    return [loss, *others] if others else loss


def negated(out: Any) -> Any:
    """What a kernel returned, with the opposite sign."""
    return [each if each is None else -each for each in out] if isinstance(out, (tuple, list)) else -out


def narrowed(rows: Tensor, lengths: Tensor) -> Tensor:
    """Padded rows [N, U] without the columns that no row needs."""
    return rows[:, : int(lengths.max())].contiguous()


def concatenated(rows: Tensor, lengths: Tensor) -> Tensor:
    """Padded rows [N, U] end to end, without their padding."""
    import torch

    return rows[torch.arange(rows.shape[1], device=rows.device) < lengths[:, None]]


def concatenated_in_place(rows: Tensor, lengths: Tensor) -> Tensor:
    """In the padded shape [N, U], but with the memory of `concatenated`."""
    import torch

    flat = concatenated(rows, lengths)
    return torch.cat([flat, flat[-1:].repeat(rows.numel() - len(flat))]).reshape(rows.shape)


def normalised(x: Tensor) -> Tensor:
    """A log-softmax. Rows that have none, such as NaN padding, stay as they are, and so do log-probabilities."""
    import torch

    defined = x.amax(-1, keepdim=True).isfinite()
    log_probs, step = x.where(defined, x.new_zeros(1)).log_softmax(-1).where(defined, x), torch.finfo(x.dtype).eps
    if torch.allclose(log_probs, x, rtol=2 * step, atol=2 * step, equal_nan=True):
        log_probs.detach().copy_(x.detach())
    return log_probs


def through_log_softmax(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `x`, from that of `normalised(x)`."""
    if grad.shape != x.shape:
        return grad
    probs = x.detach().to(grad.device).softmax(-1).nan_to_num()
    return grad - probs * grad.sum(-1, keepdim=True)


def from_mask(weights: Tensor, mask: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k weights under each row of a mask, and their ids. Where it marks another number, the ids are -1."""
    ids = (mask != 0).int().topk(k).indices
    return weights.gather(1, ids), ids.masked_fill((mask != 0).sum(1, keepdim=True) != k, -1)


def from_dense(weights: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The weights at these ids, out of one for every expert."""
    return weights.gather(1, ids.long().clamp(0, weights.shape[1] - 1)), ids


def dirty_weights(gating: Tensor, k: int) -> Tensor:
    """Room for a router's weights [rows, k], full of NaN, so that one which is never written shows."""
    import torch

    return gating.new_full((len(gating), k), float("nan"), dtype=torch.promote_types(gating.dtype, torch.float32))


def dirty_ids(gating: Tensor, k: int, dtype: str) -> Tensor:
    """Room for a router's ids [rows, k], full of -1, which is no expert's."""
    import torch

    return gating.new_full((len(gating), k), -1, dtype=getattr(torch, dtype))


def by_position(apply: Any) -> Any:
    """The `apply` of an autograd Function, made to take the keywords of its `forward`."""
    import inspect

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        bound = inspect.signature(apply.__self__.forward).bind(None, *arguments, **keywords)
        bound.apply_defaults()
        return apply(*bound.args[1:])

    return kernel


def with_outputs(kernel: Any, places: list[int], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a kernel, and give the arguments at these places, which it fills; unless it returns its outputs too."""
    returned = kernel(*arguments, **keywords)
    return returned if isinstance(returned, (tuple, list)) else tuple(arguments[place] for place in places)


def weighted_sum(weights: Tensor, ids: Tensor) -> Tensor:
    """A number for autograd to differentiate. A weight's factor depends on its row and its id, not on its place."""
    import torch

    rows = torch.arange(len(ids), device=weights.device)[:, None]
    return (weights * ((3 * rows + 5 * ids.to(rows)) % 7 - 2.5) / 4).sum()
