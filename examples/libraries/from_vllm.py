"""vLLM's softmax router for CPUs.

lossprobe check topk examples/libraries/from_vllm.py:cpu_router --dtype bfloat16
"""

from borrowing import borrow

import lossprobe as lp

_cpu = borrow("vllm.model_executor.layers.fused_moe.router.cpu_router", "_softmax_topk")
cpu_router = lp.adapt("topk", _cpu._softmax_topk, returns=("weights", "ids"))
