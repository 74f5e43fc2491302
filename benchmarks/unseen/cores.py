"""Correct building blocks that the kernels share.

CTC gradients follow PyTorch's convention, probabilities minus posteriors, which is exact through a log-softmax.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import rnnt_loss

LOG_ZERO = -1e30


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def within(lengths: Tensor, size: int) -> Tensor:
    """[N, size] mask of the positions before each length."""
    return torch.arange(size) < lengths[:, None]


def clean_labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Dense int64 labels, trimmed to the longest target, with the blank as padding."""
    longest = int(lengths.max())
    return targets[:, :longest].long().masked_fill(~within(lengths, longest), blank).contiguous()


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, losses: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.rule = backward
        return losses.to(scores.dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.rule(upstream), None, None


def attach(scores: Tensor, losses: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `losses` a function of `scores` whose gradient is `backward(upstream)`."""
    return _Attach.apply(scores, losses, backward)


def attach_ctc(log_probs: Tensor, losses: Tensor, gradient: Tensor) -> Tensor:
    """Attach a precomputed [T, N, C] gradient."""
    gradient = gradient.to(log_probs.dtype)
    return attach(log_probs, losses, lambda upstream: gradient * upstream[:, None])


def ctc_native(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    dtype: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """Losses and their gradient from F.ctc_loss, computed in `dtype`."""
    with torch.inference_mode(False), torch.enable_grad():
        scores = log_probs.detach().to(dtype, copy=True).clamp_(min=LOG_ZERO).requires_grad_()
        labels = F.pad(clean_labels(targets, target_lengths, blank), (0, 1), value=blank)
        lengths = input_lengths.tolist(), target_lengths.tolist()
        losses = F.ctc_loss(scores, labels, *lengths, blank=blank, reduction="none")  # type: ignore[arg-type]
        (gradient,) = torch.autograd.grad(losses, scores, torch.ones_like(losses))
    losses = losses.detach()
    return losses.masked_fill(losses > -LOG_ZERO / 2, math.inf), gradient.to(log_probs.dtype)


def ctc_lattice(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    repeats: Tensor | None = None,
    label_counts: Tensor | None = None,
    store: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Losses and their gradient from a float64 forward-backward pass.

    `repeats` [N, S-1] says which labels need a blank before the next one, `label_counts` [S] how often each label's
    posterior is collected, and `store` how a row of alphas is kept for the backward pass. The defaults are exact.
    """
    log_probs = log_probs.detach()
    labels = clean_labels(targets, target_lengths, blank)
    batch, width = len(labels), 2 * labels.shape[1] + 1
    frames = int(input_lengths.max())
    states = torch.full((batch, width), blank)
    states[:, 1::2] = labels
    if repeats is None:
        repeats = labels[:, 1:] == labels[:, :-1]
    skip = torch.full((batch, width + 2), -math.inf, dtype=torch.float64)
    skip[:, 3:width:2] = torch.where(repeats, -math.inf, 0.0)
    skip_into, skip_from = skip[:, :width], skip[:, 2:]

    live = within(input_lengths, len(log_probs)).T[:, :, None]
    index = states.expand(frames, -1, -1)
    emissions = log_probs[:frames].gather(2, index).masked_fill_(~live[:frames], -math.inf)
    to_end = 2 * target_lengths[:, None] - torch.arange(width)
    final = torch.where((to_end == 0) | (to_end == 1), 0.0, -math.inf).double()

    table = torch.full((frames + 1, batch, width + 2), -math.inf, dtype=torch.float64)
    table[0, :, 2] = 0.0
    alpha, previous, skipped = table[:, :, 2:], table[:, :, 1:-1], table[:, :, :-2]
    for t in range(frames):
        alpha[t + 1] = alpha[t].logaddexp(previous[t]).logaddexp(skipped[t] + skip_into) + emissions[t]
    losses = -(alpha[input_lengths.long(), torch.arange(batch)] + final).logsumexp(1)

    ends = set(input_lengths.tolist())
    row = torch.full((batch, width + 2), -math.inf, dtype=torch.float64)
    here, following, skipping = row[:, :width], row[:, 1:-1], row[:, 2:]
    for t in range(frames, 0, -1):
        beta = here.logaddexp(following).logaddexp(skipping + skip_from)
        if t in ends:
            beta = torch.where((input_lengths == t)[:, None], final, beta)
        alpha[t] = beta + (alpha[t] if store is None else store(alpha[t]))
        here.copy_(beta + emissions[t - 1])
    posterior = alpha[1:].add_(losses[:, None]).exp_()
    if label_counts is not None:
        posterior[:, :, 1::2] *= label_counts
    gradient = log_probs.double().exp()
    gradient[:frames].scatter_add_(2, index, posterior.neg_())
    return losses, gradient.masked_fill_(~live, 0.0)


def rnnt_native(logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """Differentiable losses for any layout and padding: from torchaudio, or from the wavefront where that is faster."""
    labels = clean_labels(targets, target_lengths, blank)
    if labels.shape[1] == 0 or (logits.shape[3] >= 16 and logits.numel() > 2_000_000):
        return rnnt_wavefront(logits, targets, logit_lengths, target_lengths, blank)
    trimmed = logits[:, : int(logit_lengths.max()), : labels.shape[1] + 1].float().contiguous()
    lengths = logit_lengths.int().contiguous(), target_lengths.int().contiguous()
    return rnnt_loss(trimmed, labels.int(), *lengths, blank=blank, reduction="none")


def rnnt_gradient(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """Losses and their gradient, both detached."""
    with torch.inference_mode(False), torch.enable_grad():
        scores = logits.detach().clone().requires_grad_()
        losses = rnnt_native(scores, targets, logit_lengths, target_lengths, blank)
        (gradient,) = torch.autograd.grad(losses, scores, torch.ones_like(losses))
    return losses.detach(), gradient


def rnnt_live_logits(logits: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    """Logits trimmed to the longest lengths, with zeros as padding."""
    frames, nodes = int(logit_lengths.max()), int(target_lengths.max()) + 1
    live = within(logit_lengths, frames)[:, :, None] & within(target_lengths + 1, nodes)[:, None, :]
    return logits[:, :frames, :nodes].masked_fill(~live[..., None], 0.0)


def rnnt_arcs(scores: Tensor, targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """[N, T, U+1, 2] scores of the blank and of the next label at each node of trimmed `scores`."""
    labels = F.pad(clean_labels(targets, target_lengths, blank), (0, 1), value=blank)
    index = torch.stack([torch.full_like(labels, blank), labels], -1)
    return scores.gather(3, index[:, None].expand(-1, scores.shape[1], -1, -1))


def rnnt_lattice(arcs: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> Tensor:
    """Differentiable losses from arc log-probabilities, by float64 sweeps over the anti-diagonals."""
    batch, frames, nodes, _ = arcs.shape
    pitch = nodes + 2
    inner = slice(1, frames + 1), slice(1, nodes + 1)

    def table() -> Tensor:
        """One row per node, row-major, with a border of impossible nodes."""
        return torch.full(((frames + 3) * pitch, batch), -math.inf, dtype=torch.float64)

    def grid(flat: Tensor, down: int = 0, right: int = 0) -> Tensor:
        return flat.view(-1, pitch, batch)[down:, right:][inner].permute(2, 0, 1)

    def diagonal(d: int, shift: int = 0) -> slice:
        first, last = max(0, d - nodes + 1), min(d, frames)
        origin = pitch + 1 + d + shift
        return slice(origin + first * (pitch - 1), origin + last * (pitch - 1) + 1, pitch - 1)

    stay, emit, alpha, beta = table(), table(), table(), table()
    in_time = within(logit_lengths, frames)[:, :, None]
    for flat, column, lengths in ((stay, 0, target_lengths + 1), (emit, 1, target_lengths)):
        grid(flat).copy_(
            arcs.detach()[..., column].masked_fill(~(in_time & within(lengths, nodes)[:, None]), -math.inf)
        )
    alpha[pitch + 1] = 0.0
    beta[(logit_lengths.long() + 1) * pitch + target_lengths.long() + 1, torch.arange(batch)] = 0.0
    for d in range(1, frames + nodes):
        above, left = diagonal(d, -pitch), diagonal(d, -1)
        alpha[diagonal(d)] = (alpha[above] + stay[above]).logaddexp(alpha[left] + emit[left])
    for d in reversed(range(frames + nodes)):
        at = diagonal(d)
        beta[at] = beta[at].logaddexp((stay[at] + beta[diagonal(d, pitch)]).logaddexp(emit[at] + beta[diagonal(d, 1)]))
    losses = -beta[pitch + 1]
    alpha += losses
    flows = [
        (grid(alpha) + grid(flat) + onward).exp_() for flat, onward in ((stay, grid(beta, 1)), (emit, grid(beta, 0, 1)))
    ]
    gradient = -torch.stack([flow.to(arcs.dtype) for flow in flows], -1)
    return attach(arcs, losses, lambda upstream: gradient * upstream[:, None, None, None])


def rnnt_wavefront(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """Differentiable losses from a log-softmax and `rnnt_lattice`."""
    log_probs = rnnt_live_logits(logits, logit_lengths, target_lengths).log_softmax(3)
    return rnnt_lattice(rnnt_arcs(log_probs, targets, target_lengths, blank), logit_lengths, target_lengths)


def route(gating: Tensor, ids: Tensor, renormalize: bool) -> tuple[Tensor, Tensor]:
    """The weights of the chosen experts, and their ids."""
    return (gating.gather(1, ids).softmax(1) if renormalize else gating.softmax(1).gather(1, ids)), ids


def topk_native(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    return route(gating, gating.topk(k, 1).indices, renormalize)
