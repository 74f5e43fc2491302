"""k2's losses."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def k2_ctc(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    reduction: str = "none",
    output_beam: float = 1e10,
    graph: str = "ctc_graph",
) -> Tensor:
    """Through a `DenseFsaVec`, by default with the beam wide open."""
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


def k2_rnnt(
    logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor, blank: int, reduction: str = "none"
) -> Tensor:
    """The unpruned transducer loss."""
    import k2
    import torch

    boundary = torch.stack([0 * logit_lengths, 0 * logit_lengths, target_lengths, logit_lengths], 1).long()
    return k2.rnnt_loss(logits, targets.long(), blank, boundary, reduction=reduction)
