"""Which top-k backends there are."""

from ..operation import Backend
from .kernels import torch_topk

BACKENDS = (Backend("torch-cpu", torch_topk, "torch", "cpu"), Backend("torch-cuda", torch_topk, "torch", "cuda"))
