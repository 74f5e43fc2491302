"""A second torch device, "toy", that needs no hardware. Like a real one, it refuses mixed devices and `.numpy()`.

It is named like a vendor's plug-in, so that asking for the device imports it.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")
aten = torch.ops.aten
synchronised, filled_with_nan = [], []
torch.toy.synchronize = lambda: synchronised.append(True)


class ToyTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype, device="toy:0")
        self.inner = inner
        return self

    def tolist(self):
        return self.inner.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        options = dict(options or {})
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        if function is not aten.copy_.default and any(t.dim() and not isinstance(t, cls) for t in tensors):
            raise RuntimeError(f"{function} got tensors on two devices")
        if function is aten.fill_.Scalar and arguments[1] != arguments[1]:
            filled_with_nan.append(arguments[0].numel())
        leaving = getattr(options.get("device"), "type", "") == "cpu"
        if "device" in options:
            options["device"] = torch.device("cpu")
        out = function(*tree_map_only(cls, lambda t: t.inner, arguments), **options)
        if function._schema.is_mutable:
            return arguments[0]
        return out if leaving else tree_map_only(torch.Tensor, cls, out)


@torch.library.impl("aten::empty.memory_format", "PrivateUse1")
def _empty(size, *, dtype=None, **_):
    return ToyTensor(torch.empty(size, dtype=dtype))


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def _empty_strided(size, stride, *, dtype=None, **_):
    return ToyTensor(torch.empty_strided(size, stride, dtype=dtype))
