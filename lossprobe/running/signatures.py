"""What a kernel's signature says that it takes."""

from __future__ import annotations

import inspect
from dataclasses import dataclass

from ..core.kernel import Kernel


@dataclass(frozen=True)
class Keywords:
    """The options that a kernel can be given."""

    names: frozenset[str] = frozenset()
    open_ended: bool = False  # it has **kwargs, or no signature at all, so only a call can tell

    def may_take(self, name: str) -> bool:
        return self.open_ended or name in self.names


def keywords(kernel: Kernel, positional: int) -> Keywords:
    """What a function, or a torch module's `forward`, takes after so many arguments by position."""
    try:
        parameters = list(inspect.signature(getattr(kernel, "forward", kernel)).parameters.values())
    except (TypeError, ValueError):  # compiled functions have none
        return Keywords(open_ended=True)
    names = {each.name for each in parameters[positional:] if each.kind is each.POSITIONAL_OR_KEYWORD}
    names |= {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    return Keywords(frozenset(names), any(each.kind is each.VAR_KEYWORD for each in parameters))


def mismatch(kernel: Kernel, arguments: list[str], named: list[str]) -> str:
    """Why the kernel cannot be called with these arguments and keywords, or "" if it can."""
    try:
        signature = inspect.signature(kernel, follow_wrapped=False)
    except (TypeError, ValueError):
        return ""
    try:
        signature.bind(*arguments, **dict.fromkeys(named))
    except TypeError:
        wanted = f"({', '.join(arguments)}) by position"
        if named:
            wanted += f" and ({', '.join(named)}) by name"
        return f"a kernel must take the arguments {wanted}, but this one takes ({', '.join(signature.parameters)})"
    return ""
