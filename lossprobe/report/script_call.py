"""The lines of a reproducer that call the kernel. The code that made the real call writes them, on text for tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..core.kernel import Kernel
from ..running.invoke import Request


class Code(str):
    """An expression, which appears in a call's text without quotes."""

    __repr__ = str.__str__

    def __call__(self, /, *arguments: object, **keywords: object) -> "Code":
        """The source of a call of it."""
        spelt = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
        return Code(f"{self}({', '.join(spelt)})")


@dataclass
class CallWriter:
    """Writes a request as source, and collects the functions of ours that the script must define for that."""

    request: Request
    functions: dict[Kernel, None] = field(default_factory=dict)

    def apply(self, function: Kernel, /, *arguments: object, **keywords: object) -> Code:
        """The text of a call of one of those functions."""
        self.functions[function] = None
        return Code(function.__name__)(*arguments, **keywords)

    @property
    def variables(self) -> dict[str, Code]:
        """Each input's name in the script. The scores are `x`, or `many` where they are repeated."""
        scores, *others = self.request.inputs
        return {scores: Code("many" if self.request.copies else "x")} | {name: Code(name) for name in others}

    def passed(self, other_batch: bool = False) -> dict[str, Any]:
        """The expression for each argument, in the form that the kernel takes."""
        request, inputs = self.request, self.variables
        scores = next(iter(inputs))
        if request.copies:
            axes = request.copies.input_axes
            inputs |= {name: repeated(name, axes[name], request.copies.count) for name in axes if name != scores}
        else:
            inputs[scores] = Code("x.clone().flip(-1)" if other_batch else "x.clone()")
        if other_batch:
            inputs |= {name: Code(f"{inputs[name]}.flip({axis})") for name, axis in request.batch_axes.items()}
        return request.passed(inputs, self.apply)

    def call(self, passed: dict[str, Any]) -> str:
        """The call of the kernel."""
        return self.request.call(Code("kernel"), passed, self.apply)

    def reading(self, restores: bool) -> Iterator[str]:
        """The lines that turn `out` into what the documented signature returns.

        restores: the outputs had to be translated back, as a gradient in another layout has.
        """
        signature = self.request.signature
        if signature.reader:
            yield "out = [*out.values()] if isinstance(out, dict) else out if isinstance(out, (tuple, list)) else [out]"
            picked = ", ".join(f"out[{position}]" for position in signature.picks)
            yield f"out = {picked}  # {', '.join(signature.reader.names)}"
        if restores:
            outputs = [Code(f"torch.as_tensor(out[{position}])") for position in range(2)]
            yield "if isinstance(out, (tuple, list)):"
            yield f"    out = {signature.restored(outputs, self.variables, self.apply)!r}"


def repeated(tensor: str, axis: int, copies: int) -> Code:
    """So many copies of a tensor, end to end."""
    return Code(f"torch.cat([{tensor}] * {copies}, {axis})")
