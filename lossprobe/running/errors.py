"""What an exception says about a kernel. Only this file reads the words of an error.

Each library spells a GPU error in its own way: "an illegal memory access" in torch, CUDA_ERROR_ILLEGAL_ADDRESS in
numba, cudaErrorIllegalAddress in CuPy. So the patterns ignore case and separators. Where the words
show no damage, the device itself is tried.

    an illegal address, a device-side assert, or an error that leaves the device unusable   crash
    a launch that fails, as with too many threads in a block                                crash
    out of memory                                                                           inconclusive
    no kernel image for this GPU, PTX that the driver cannot read, or too old a driver      not-run
    any other exception                                                                     refused

A launch that failed unnoticed is picked up after every call. After a crash, the next call gets a new process; in the
user's own process, no further call is made.
"""

from __future__ import annotations

import itertools
import os
import re
import sysconfig
import traceback

from ..core.result import Result, Status
from ..core.words import shortened
from .build_locks import AbandonedLock
from .devices import settle


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrase.replace(" ", "[ _]?") for phrase in phrases), re.IGNORECASE)


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_NOT_FROM_A_DEVICE = (ValueError, TypeError, NotImplementedError)
_OUT_OF_MEMORY = _any_of(
    "out of memory",
    "can't allocate memory",
    "resource exhausted",
    "bad_alloc",
    "status alloc failed",
    "error memory allocation",
)
_OTHER_GPU = _any_of(
    "no kernel image",
    "no binary for gpu",
    "invalid device function",
    "kernel image is invalid",
    "error invalid (image|kernel image|ptx)",
    "ptx jit compilation failed",
    "unsupported ptx version",
    "ptx was compiled with an unsupported toolchain",
    "status arch mismatch",
    r"requires \.target sm_",
)
_NO_GPU = _any_of(
    "insufficient driver",
    "driver version is insufficient",
    "error (no device|devices? unavailable|stub library|system driver mismatch|jit compiler not found)",
    "no cuda-capable device",
    "busy or unavailable",
)
_POISONED = _any_of(  # after these, only a new process can use the device
    "illegal (memory access|address|instruction)",
    "misaligned address",
    "device-side assert",
    "cuda error (assert|hardware stack|invalid pc|invalid address space|launch timeout)",
    "launch (failed|failure|timed out)",
    "cu(dnn|blas) status (execution failed|internal error)",
    "acl stream synchronize failed",
)
_GPU_RUNTIME = _any_of(r"\b(cuda|hip) (api |driver |runtime )?error", r"triton error \[", r"\bAcceleratorError")
_BAD_KEYWORD = _any_of(
    "unexpected keyword", "invalid keyword", "multiple values for", "incompatible function arguments"
)
_STACK_DUMP = re.compile(r"Fatal Python error: |Stack \(most recent call first\):")
_GRAPH_NODE = re.compile(r"\{\{function_node .*?\}\} ")  # TensorFlow puts this before what it has to say
_NEEDS_DETACHING = re.compile("(?<!leaf Variable that )requires grad|tensors that require gradient")


def result_of(error: BaseException, device: str) -> Result:
    """The result of a call that raised this error, with its traceback and the kernel's line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    shown = [
        f'  File "{os.path.basename(frame.filename)}", line {frame.lineno}, in {frame.name}\n    {frame.line}'.rstrip()
        for frame in frames[-6:]
    ]
    text = "\n".join(["Traceback (most recent call last):", *shown, _spelt(error)])
    return Result(*ending(error, device), error=type(error).__name__, traceback=text, line=_kernel_line(frames))


def split_off_stack(printed: str) -> tuple[str, tuple[str, int] | None]:
    """What a process printed before faulthandler's dump of its stack, and the kernel's line in that dump."""
    before, *dump = _STACK_DUMP.split(printed, maxsplit=1)
    places = re.findall(r'^  File "(.*)", line (\d+)', "".join(dump), re.MULTILINE)  # the innermost first
    inside = itertools.takewhile(lambda place: not place[0].startswith(_PACKAGE), places)
    return before, _kernel_line([traceback.FrameSummary(file, int(line), "") for file, line in inside][::-1])


def _kernel_line(frames: list[traceback.FrameSummary]) -> tuple[str, int] | None:
    """The last file and line of the user's own code, or else of an installed library other than torch."""
    lines = [(each.filename, each.lineno or 0) for each in frames if "-packages/torch/" not in each.filename]
    own = [line for line in lines if "-packages" not in line[0] and not line[0].startswith(_STANDARD_LIBRARY)]
    return (own or lines)[-1] if lines else None


def ending(error: BaseException, device: str) -> tuple[Status, str]:
    """How a call that raised this ended, and the message to show."""
    message = _spelt(error)
    status = _status(error, message)
    if status is not Status.DIED and (damage := damage_to(device)):
        return Status.DIED, f"{message}; after that, the device no longer works ({damage})"
    if status is Status.OUT_OF_MEMORY:
        return status, f"out of memory: {message}"
    if status is Status.UNAVAILABLE and _OTHER_GPU.search(message):
        return status, f"it was not built for this GPU: {message}"
    return status, message


def is_device_error(message: str) -> bool:
    """Whether a GPU's runtime raised this. Which library meets such an error first is a matter of chance."""
    return bool(_POISONED.search(message) or _GPU_RUNTIME.search(message)) and not _blameless(message)


def needs_detaching(error: Exception) -> bool:
    """Whether the kernel hands its input to numpy, CuPy or numba, which take no tensor that has a graph."""
    return isinstance(error, (RuntimeError, BufferError)) and bool(_NEEDS_DETACHING.search(str(error)))


def rejected_option(error: BaseException, options: list[str]) -> str:
    """Python and pybind11 both name an unexpected keyword in a TypeError."""
    if not (isinstance(error, TypeError) and _BAD_KEYWORD.search(str(error))):
        return ""
    named = [name for name in options if re.search(rf"\b{re.escape(name)}\b", str(error))]
    return named[-1] if named else ""


def _spelt(error: BaseException) -> str:
    """An assertion that gives no reason in words has its own line for one."""
    said = shortened(_GRAPH_NODE.sub("", str(error)).strip(), 1000)
    if isinstance(error, AssertionError) and error.__traceback__ and not re.search("[a-z] [a-z]", said):
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
        if line.startswith("assert "):
            said = f"`{shortened(line, 200)}` failed" + (f" with the value {said}" if said else "")
    return f"{type(error).__name__}: {said}".rstrip(": ")


def _status(error: BaseException, message: str) -> Status:
    """Only errors of memory or of a device are told apart. No other exception says whether it was meant."""
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(message):
        return Status.OUT_OF_MEMORY
    if isinstance(error, AbandonedLock) or _OTHER_GPU.search(message) or _NO_GPU.search(message):
        return Status.UNAVAILABLE
    if isinstance(error, _NOT_FROM_A_DEVICE) and not _GPU_RUNTIME.search(message):
        return Status.REFUSED
    if _POISONED.search(message):
        return Status.DIED
    if isinstance(error, SystemExit) or _GPU_RUNTIME.search(message):
        return Status.BROKE
    return Status.REFUSED


def _blameless(message: str) -> bool:
    return any(pattern.search(message) for pattern in (_OUT_OF_MEMORY, _OTHER_GPU, _NO_GPU))


def damage_to(device: str) -> str:
    """Why the device no longer works, or "". It is tried twice, since a launch that failed is reported just once."""
    for _ in range(2):
        try:
            settle(device)
            return ""
        except Exception as error:
            message = _spelt(error)
    return "" if _blameless(message) else message.splitlines()[0]
