"""Top-k softmax as a Triton kernel.

    lossprobe check topk examples/topk_triton.py:topk_softmax
    lossprobe check topk examples/topk_triton.py:planted_row_fault

Without a GPU the kernel runs on CPU tensors in Triton's interpreter, and INTERPRETED is true. That tests its indexing
but not its rounding: compiled code uses an approximate exponential. TRITON_INTERPRET=0 or 1 overrides the choice.
"""

import os

import numpy as np
import torch

# Triton reads this as each kernel is defined, and it defines some of its own on import.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

import triton
import triton.language as tl

# The interpreter cannot call Triton's own reductions if they were defined before the variable was set, which happens
# when something else (torch.compile, say) imported triton first. So define them again.
reduce_max, reduce_min, reduce_sum = tl.max, tl.min, tl.sum
if os.environ.get("TRITON_INTERPRET") == "1":
    reduce_max, reduce_min, reduce_sum = (triton.jit(reduction.fn) for reduction in (tl.max, tl.min, tl.sum))


@triton.jit
def topk_softmax_kernel(
    gating: tl.tensor,
    weights: tl.tensor,
    ids: tl.tensor,
    rows: tl.tensor,
    experts: tl.tensor,
    row_stride: tl.tensor,
    expert_stride: tl.tensor,
    k: tl.tensor,
    RENORMALIZE: tl.constexpr,
    PLANT_ROW_FAULT: tl.constexpr,
    BFLOAT16_BITS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
) -> None:
    """Each program takes BLOCK_ROWS whole rows, so BLOCK_EXPERTS must be at least `experts`."""
    row = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    expert = tl.arange(0, BLOCK_EXPERTS)[None, :]
    exists = (row < rows) & (expert < experts)

    source_row = row
    if PLANT_ROW_FAULT:
        source_row = row // 2 * 2  # PLANTED FAULT: the row index loses its lowest bit, so row 2i+1 reads row 2i

    stored = tl.load(gating + source_row * row_stride + expert.to(tl.int64) * expert_stride, mask=exists, other=0)
    if BFLOAT16_BITS:  # noqa: SIM108 (resolved as Triton compiles)
        logits = (stored.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    else:
        logits = stored.to(tl.float32)
    logits = tl.where(exists, logits, float("-inf"))

    # Experts are ranked by logit, which still tells them apart when their probabilities underflow to 0.
    # NaN ranks as -inf and the lower id wins a tie. Each round gives the best free expert its slot in the output.
    key = tl.where(logits > float("-inf"), logits, float("-inf"))
    slot = tl.full((BLOCK_ROWS, BLOCK_EXPERTS), -1, tl.int32)
    for next_slot in range(k):
        free = exists & (slot < 0)
        best_key = reduce_max(tl.where(free, key, float("-inf")), axis=1)[:, None]
        best_expert = reduce_min(tl.where(free & (key == best_key), expert, BLOCK_EXPERTS), axis=1)[:, None]
        slot = tl.where(expert == best_expert, next_slot, slot)
    chosen = slot >= 0

    numerator = tl.exp(logits - reduce_max(key, axis=1)[:, None])
    if RENORMALIZE:  # the same as a softmax over the top k alone
        numerator = tl.where(chosen, numerator, 0.0)
    tl.store(weights + row * k + slot, numerator / reduce_sum(numerator, axis=1)[:, None], mask=chosen)
    tl.store(ids + row * k + slot, tl.broadcast_to(expert, (BLOCK_ROWS, BLOCK_EXPERTS)), mask=chosen)


INTERPRETED: bool = not isinstance(topk_softmax_kernel, triton.JITFunction)

# On a GPU a tile should fit in registers. The interpreter pays for each program, so it gets fewer and larger ones.
TILE_ELEMENTS = 65_536 if INTERPRETED else 2_048
MAX_BLOCK_ROWS = 64


def topk_softmax(gating: torch.Tensor, k: int, renormalize: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Softmax over the experts of gating [rows, experts], then the top k: (weights float32, ids int32), each [rows, k].

    The most probable expert comes first, and the lower id wins a tie. With `renormalize` each row's weights sum to 1.
    """
    return _launch(gating, k, renormalize, plant_row_fault=False)


def planted_row_fault(gating: torch.Tensor, k: int, renormalize: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """`topk_softmax` with a PLANTED indexing fault: rows 2i and 2i+1 both get the result of row 2i."""
    return _launch(gating, k, renormalize, plant_row_fault=True)


def tile_shape(experts: int) -> tuple[int, int]:
    """BLOCK_ROWS and BLOCK_EXPERTS for rows of this width."""
    block_experts = triton.next_power_of_2(experts)
    return min(MAX_BLOCK_ROWS, max(1, TILE_ELEMENTS // block_experts)), block_experts


def _launch(
    gating: torch.Tensor, k: int, renormalize: bool, plant_row_fault: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    if gating.dim() != 2:
        raise ValueError(f"gating must be [rows, experts], but has {gating.dim()} dimensions")
    rows, experts = gating.shape
    if not 1 <= k <= experts:
        raise ValueError(f"k must be between 1 and the {experts} experts, not {k}")
    if gating.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"gating must be float32, float16 or bfloat16, not {gating.dtype}")
    if not (INTERPRETED or gating.is_cuda):
        raise ValueError(f"gating is on {gating.device}; move it to the GPU, or set TRITON_INTERPRET=1")

    weights = torch.empty((rows, k), dtype=torch.float32, device=gating.device)
    ids = torch.empty((rows, k), dtype=torch.int32, device=gating.device)
    if rows == 0:
        return weights, ids

    # Neither the interpreter nor a GPU before sm_80 has a native bfloat16. It is the top half of a float32,
    # so the kernel takes the bits and widens them itself.
    bfloat16 = gating.dtype == torch.bfloat16
    source = gating.detach().view(torch.int16) if bfloat16 else gating.detach()
    block_rows, block_experts = tile_shape(experts)
    if INTERPRETED:  # where a new tile shape costs no compilation
        block_rows = min(block_rows, triton.next_power_of_2(rows))
    # The interpreter computes with numpy, which would warn of NaN in rows past the end, though they are never stored.
    with torch.cuda.device_of(gating), np.errstate(all="ignore"):
        topk_softmax_kernel[(triton.cdiv(rows, block_rows),)](
            source,
            weights,
            ids,
            rows,
            experts,
            *gating.stride(),
            int(k),
            RENORMALIZE=bool(renormalize),
            PLANT_ROW_FAULT=plant_row_fault,
            BFLOAT16_BITS=bfloat16,
            BLOCK_ROWS=block_rows,
            BLOCK_EXPERTS=block_experts,
        )
    return weights, ids
