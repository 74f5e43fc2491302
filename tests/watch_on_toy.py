"""Run by test_watch.py in a process of its own, since the toy device cannot be taken out of torch again."""

import sys

import torch
import torch_toy

import lossprobe as lp

waits = []


def counting(function, types, arguments=(), options=None, dispatch=torch_toy.ToyTensor.__torch_dispatch__):
    out = dispatch(function, types, arguments, options)
    if type(out) in (torch.Tensor, bool, int, float):  # it has left the device
        waits.append(function)
    return out


class Loss(torch.autograd.Function):
    """torch's own kernel does not run on this device."""

    @staticmethod
    def forward(context, log_probs):
        context.save_for_backward(log_probs)
        return torch.ones(()).to("toy")

    @staticmethod
    def backward(context, incoming):
        return context.saved_tensors[0] * incoming


def step(log_probs, frames=6):
    log_probs = log_probs.to("toy").requires_grad_()
    given = (torch.tensor(each).to("toy") for each in ([[1, 2, 2]], [frames], [3]))
    torch.ctc_loss(log_probs, *given, 0, 1, True).backward()


Loss._backward_cls.name = lambda _: "CtcLossBackward0"
torch.ctc_loss = lambda log_probs, *_: Loss.apply(log_probs)
torch_toy.ToyTensor.__torch_dispatch__ = classmethod(lambda _, *given: counting(*given))
torch_toy.ToyTensor.tolist = lambda self: self.cpu().tolist()
healthy = torch.zeros(6, 1, 4).log_softmax(2)
with lp.watch(sys.argv[1]) as watcher:
    for _ in range(3):
        step(healthy)
    assert len(waits) == 3 and not watcher.saved, waits
    step(healthy.index_fill(2, torch.tensor(3), torch.inf))
    step(healthy, frames=3)
assert [lp.load(path).params["call"] for path in watcher.saved] == [4, 5]
