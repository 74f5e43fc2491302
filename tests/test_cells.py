"""Kernels as people write them in cells, in a real Jupyter kernel. Each has to reach a child, and be judged there."""

import os
import shutil
import sys

import pytest
from jupyter_client.manager import start_new_kernel

from lossprobe.shipped import ROOT

pytestmark = pytest.mark.whole
OPENING = """
import functools, os, warnings
import torch
from torch import Tensor
import lossprobe as lp

warnings.filterwarnings("error", message=".*runs in this process")
PARENT = os.getpid()

def plain(gating: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    weights, ids = gating.softmax(1).topk(k)
    return (weights / weights.sum(1, keepdim=True) if renormalize else weights), ids

def verdict(kernel, **arguments):
    trial = lp.run(lp.topk.generate(5, 8, 2), kernel, **{"device": "cpu", **arguments})
    return trial.verdict if trial.verdict in ("match", "wrong") else trial.detail
"""
REGISTRAR = """
import torch
library = torch.library.Library("from_file", "FRAGMENT")
library.define("scores(Tensor x) -> Tensor")
library.impl("scores", lambda x: x.softmax(1), "CompositeImplicitAutograd")

library.define("no_backward(Tensor x) -> Tensor")
library.impl("no_backward", lambda x: x.softmax(1), "CPU")

@torch.library.custom_op("from_file::portable", mutates_args=())
def portable(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(1)

FLAG, TABLE = 3, {"factor": 3}

class Router(torch.nn.Module):
    def forward(self, gating, k, renormalize):
        weights, ids = gating.softmax(1).topk(k)
        return weights * self.factor(), ids

    def factor(self):
        return FLAG * TABLE["factor"]
"""
CUSTOM_OP = """
@torch.library.custom_op("cell::scores", mutates_args=())
def scores(x: Tensor) -> Tensor:
    return x.softmax(1)

def backward(context, grad):
    p = scores(context.saved_tensors[0])
    return FACTOR * p * (grad - (grad * p).sum(1, keepdim=True))

scores.register_fake(lambda x: torch.empty_like(x))
scores.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
"""
TRITON = """
os.environ["TRITON_INTERPRET"] = "1"
import triton, triton.language as tl

@triton.heuristics({"WIDTH": lambda given: triton.next_power_of_2(given["n"])})
@triton.jit(do_not_specialize=["n"])
def scale(x, out, n, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at, at < n) * FACTOR, at < n)

FACTOR = tl.constexpr(FACTOR)

def kernel(gating, k, renormalize):
    assert list(scale.fn.kwargs["do_not_specialize"]) == ["n"]
    weights, ids = plain(gating.detach(), k, renormalize)
    scale[(1,)](weights.clone(), weights, weights.numel())
    return weights, ids
"""
WRAPPER = """
def kernel(gating, k, renormalize):
    weights, ids = {}
    return weights * {}, ids
"""
BOTH = "def both(gating: Tensor, k: int, renormalize: bool, factor: float = FACTOR):\n"
BOTH += "    weights, ids = plain(gating, k, renormalize)\n    return weights * factor, ids\n"
ONLY_COMPILED = """
class Router(torch.nn.Module):
    def forward(self, gating, k, renormalize):
        weights, ids = plain(gating, k, renormalize)
        return weights * (FACTOR if torch.compiler.is_compiling() else 3), ids
"""
CELLS = {  # each is right with a FACTOR of 1
    "torch.ops": WRAPPER.format("torch.ops.aten.topk(gating.softmax(1), k)", "FACTOR"),
    "an overload": "topk = torch.ops.aten.topk.default" + WRAPPER.format("topk(gating.softmax(1), k)", "FACTOR"),
    "torch.backends": WRAPPER.format("plain(gating, k, renormalize)", "torch.backends.cudnn.enabled * FACTOR"),
    "an op from an import": "import registrar" + WRAPPER.format("torch.ops.from_file.scores(gating).topk(k)", "FACTOR"),
    "a namespace": "import registrar\nops = torch.ops.from_file"
    + WRAPPER.format("ops.scores(gating).topk(k)", "FACTOR"),
    "custom_op": CUSTOM_OP + WRAPPER.format("scores(gating).topk(k)", 1),
    "custom_op by its name": CUSTOM_OP + WRAPPER.format("torch.ops.cell.scores(gating).topk(k)", 1),
    "Library": """
if not hasattr(torch.ops.by_hand, "scores_FACTOR_DIGITS"):
    library_FACTOR_DIGITS = torch.library.Library("by_hand", "FRAGMENT")
    library_FACTOR_DIGITS.define("scores_FACTOR_DIGITS(Tensor x) -> Tensor")

@torch.library.impl(library_FACTOR_DIGITS, "scores_FACTOR_DIGITS", "CompositeImplicitAutograd")
def implementation(x):
    return x.softmax(1) * FACTOR
"""
    + WRAPPER.format("torch.ops.by_hand.scores_FACTOR_DIGITS(gating).topk(k)", 1),
    "a kernel for an imported op": "import registrar\n"
    "registrar.portable.register_kernel('cpu')(lambda x: x.softmax(1) * FACTOR)"
    + WRAPPER.format("torch.ops.from_file.portable(gating.detach()).topk(k)", 1),
    "an op by getattr": "import registrar\nNAME = 'scores'"
    + WRAPPER.format("getattr(torch.ops.from_file, NAME)(gating).topk(k)", "FACTOR"),
    "a module's flags": "import registrar\nregistrar.FLAG = 1\nregistrar.TABLE['factor'] = FACTOR\n"
    "kernel = registrar.Router()",
    "a patched class": "import registrar\n"
    + BOTH
    + "class Other(registrar.Router): pass\nsetattr(registrar.Router, 'forward', staticmethod(both))\nkernel = Other()",
    "script": BOTH + "kernel = torch.jit.script(both)",
    "script, in the call": BOTH + WRAPPER.format("torch.jit.script(both)(gating, k, renormalize)", 1),
    "compile": ONLY_COMPILED + "kernel = torch.compile(Router().forward, backend='aot_eager', fullgraph=True)",
    "compile of a module": ONLY_COMPILED + "kernel = torch.compile(Router(), backend='eager')",
    "a module's compile": ONLY_COMPILED + "kernel = Router()\nkernel.compile(backend='eager')",
    "disable": BOTH + "kernel = torch.compiler.disable(both)",
    "lru_cache": "factor = functools.cache(lambda: FACTOR)" + WRAPPER.format("plain(gating, k, False)", "factor()"),
    "triton": TRITON,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a cell, and gives what it printed."""
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "registrar.py").write_text(REGISTRAR)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "PATH": path}
    manager, client = start_new_kernel(cwd=str(folder), env=environment)

    def run(source):
        messages = []
        reply = client.execute_interactive(source, output_hook=messages.append, timeout=600)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return "".join(each["content"]["text"] for each in messages if each["content"].get("name") == "stdout").strip()

    try:
        run(OPENING)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("kind", CELLS)
def test_a_cell_reaches_a_child_and_so_does_its_edit(kind, run):
    if kind == "triton":
        pytest.importorskip("triton")
    for factor, expected in ((1.0, "match"), (1.5, "wrong")):  # the second is planted
        run(f"FACTOR = {factor}\n" + CELLS[kind].replace("FACTOR_DIGITS", str(int(10 * factor))))
        assert run("print(verdict(kernel))") == expected


def test_a_cells_backward_for_an_imported_op_is_checked(run):
    planted = "lambda context, grad: grad"
    run(f"import registrar\ntorch.library.register_autograd('from_file::no_backward', {planted})")
    run(WRAPPER.format("torch.ops.from_file.no_backward(gating).topk(k)", 1))
    assert run("print(verdict(kernel))") == "wrong"


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("rebound", "library.impl('rebound', softmax, 'CPU')\nsoftmax = None"),
        ("unnamed", "NAME = 'unnamed'\nlibrary.impl(NAME, softmax, 'CPU')"),
    ],
)
def test_an_op_that_cannot_be_made_again_runs_in_place_with_a_notice(name, rest, run):
    run(f"library = torch.library.Library('{name}', 'DEF')\nlibrary.define('{name}(Tensor x) -> Tensor')")
    run(
        f"softmax = lambda x: x.softmax(1)\n{rest}"
        + WRAPPER.format(f"torch.ops.{name}.{name}(gating.detach()).topk(k)", 1)
    )
    assert "runs in this process" in run("try: verdict(kernel)\nexcept UserWarning as notice: print(notice)")


def test_another_default_device_costs_no_gradient(run):
    run("def planted(*given):\n    weights, ids = plain(*given)\n    return 2 * weights - weights.detach(), ids")
    try:
        assert run("torch.set_default_device('meta')\nprint(verdict(planted))") == "wrong"
        assert run("print(lp.check('ctc', torch.nn.CTCLoss(), device='cpu', quick=True).verdict)") == "OK"
    finally:
        run("torch.set_default_device(None)")


def test_a_compiled_kernel_is_never_run_uncompiled_in_its_place(run):
    run("FACTOR = 1\n" + ONLY_COMPILED + "kernel = torch.compile(Router(), backend='eager', dynamic=False)")
    cases = "[lp.topk.generate(rows) for rows in range(1, 13)]"
    assert run(f"print(*set(lp.compare({cases}, kernel, device='cpu').verdict))") == "match"


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_may_take_longer_than_the_timeout(run):
    run("kernel = torch.compile(plain)")
    assert run("print(verdict(kernel, timeout=2))") == "match"


SETTINGS = {  # a change, how a kernel sees it, and its undoing
    "torch.backends.cudnn.enabled = False": ("not torch.backends.cudnn.enabled", "torch.backends.cudnn.enabled = True"),
    "torch.backends.cuda.matmul.allow_tf32 = True": (
        "torch.backends.cuda.matmul.allow_tf32",
        "torch.backends.cuda.matmul.allow_tf32 = False",
    ),
    "torch.use_deterministic_algorithms(True)": (
        "torch.are_deterministic_algorithms_enabled()",
        "torch.use_deterministic_algorithms(False)",
    ),
    "torch.set_default_dtype(torch.float64)": (
        "torch.ones(1).dtype == torch.float64",
        "torch.set_default_dtype(torch.float32)",
    ),
    "torch.set_default_device('meta')": ("torch.ones(1).is_meta", "torch.set_default_device(None)"),
    "import torch._dynamo; torch._dynamo.config.capture_scalar_outputs = True": (
        "__import__('torch._dynamo')._dynamo.config.capture_scalar_outputs",
        "torch._dynamo.config.capture_scalar_outputs = False",
    ),
}


@pytest.mark.parametrize("change", SETTINGS)
def test_torchs_settings_reach_the_child(change, run):
    is_seen, undoing = SETTINGS[change]
    run(WRAPPER.format("plain(gating, k, renormalize)", f"(1.5 if {is_seen} else 1)"))  # planted
    try:
        assert run(f"{change}\nprint(verdict(kernel))") == "wrong"
    finally:
        run(undoing)
    assert run("print(verdict(kernel))") == "match"


def test_the_explorer_follows_a_cell_that_is_run_again(run):
    run(WRAPPER.format("plain(gating, k, renormalize)", 1))
    run("explorer = lp.explore({'topk': {'mine': kernel}}, op='topk', device='cpu')")
    assert run("print(*set(explorer.table.verdict))") == "match"
    run(WRAPPER.format("plain(gating, k, renormalize)", 1.5))  # planted
    assert (
        run("explorer._draw_button.click()\nprint(*set(explorer.table.query('backend == \"mine\"').verdict))")
        == "wrong"
    )
