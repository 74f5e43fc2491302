"""The built-in CTC backends. Each is self-contained: it runs in other environments and is pasted into reproducers."""

from __future__ import annotations

from typing import Any


def torch_native(
    log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int,
    reduction: str = "none", zero_infinity: bool = False,
) -> Any:  # fmt: skip
    import torch

    with torch.backends.cudnn.flags(enabled=False):
        arguments = log_probs, targets, input_lengths, target_lengths, blank
        return torch.nn.functional.ctc_loss(*arguments, reduction=reduction, zero_infinity=zero_infinity)


def torch_cudnn(
    log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int,
    reduction: str = "none", zero_infinity: bool = False,
) -> Any:  # fmt: skip
    import torch

    # Only concatenated int32 targets reach cuDNN.
    targets = torch.cat([row[:length] for row, length in zip(targets, target_lengths.tolist())])
    with torch.backends.cudnn.flags(enabled=True):
        return torch.nn.CTCLoss(blank, reduction, zero_infinity)(log_probs, targets, input_lengths, target_lengths)


def optax_ctc(log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int) -> Any:
    import jax
    import numpy as np
    import optax

    x, targets = np.asarray(log_probs).transpose(1, 0, 2), np.asarray(targets)
    if x.dtype.itemsize < 4:
        raise TypeError("optax's stand-in for log 0, -1e5, does not fit in half precision")
    jax.config.update("jax_enable_x64", x.dtype == np.float64)
    frames, labels = (n // 32 * 32 + 32 for n in (x.shape[1], targets.shape[1]))  # jax compiles once per shape
    with jax.default_device(jax.devices("cpu")[0]):
        rest = (
            (np.arange(frames) >= np.asarray(input_lengths)[:, None]).astype(x.dtype),
            np.pad(targets, ((0, 0), (0, labels - targets.shape[1]))),
            (np.arange(labels) >= np.asarray(target_lengths)[:, None]).astype(x.dtype),
        )
        ctc_loss = jax.jit(optax.ctc_loss, static_argnames="blank_id")
        padded = np.pad(x, ((0, 0), (0, frames - x.shape[1]), (0, 0)))
        loss, backward = jax.vjp(lambda logits: ctc_loss(logits, *rest, blank_id=blank), padded)
        (grad,) = backward(np.ones(len(x), loss.dtype))
    return np.asarray(loss), np.asarray(grad)[:, : x.shape[1]].transpose(1, 0, 2)


def k2_ctc(
    log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int,
    reduction: str = "none", output_beam: float = 1e10, graph: str = "ctc_graph",
) -> Any:  # fmt: skip
    import k2
    import torch

    if blank != 0:
        raise ValueError("k2's blank is always 0")
    order = torch.argsort(input_lengths.cpu(), descending=True)  # k2 wants the longest segment first
    segments = torch.stack([order, torch.zeros_like(order), input_lengths.cpu().long()[order]], 1).int()
    labels = [targets[n, : target_lengths[n]].tolist() for n in order.tolist()]
    if graph == "ctc_graph":
        fsa = k2.ctc_graph(labels)
    elif graph == "ctc_topo":
        fsa = k2.compose(k2.arc_sort(k2.ctc_topo(log_probs.shape[2] - 1)), k2.linear_fsa(labels))
    else:
        raise ValueError(f"graph must be ctc_graph or ctc_topo, not {graph!r}")
    dense = k2.DenseFsaVec(log_probs.transpose(0, 1), segments)
    options = {"output_beam": output_beam, "reduction": reduction, "target_lengths": target_lengths[order]}
    loss = k2.ctc_loss(fsa.to(log_probs.device), dense, **options)
    return loss[torch.argsort(order)] if reduction == "none" else loss
