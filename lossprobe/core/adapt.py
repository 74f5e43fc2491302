"""A kernel's signature, from what the user states of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .case import Field, Kind
from .kernel import Kernel, Named
from .operation import Operation
from .parameters import Parameters, parameters_of
from .signature import Adapted, Returns, Signature


def with_signature(op: Operation, function: Kernel | str, stated: Mapping[str, Any]) -> Adapted:
    """A function or "file.py:function", with these keywords of `adapt` beside any that it has already."""
    kernel = Named.parse(function) if isinstance(function, str) else function
    if not callable(kernel):
        raise ValueError(f"a kernel is a function or file.py:function, not {type(kernel).__name__}")
    if isinstance(kernel, Adapted):
        stated, kernel = {**kernel.keywords, **stated}, kernel.kernel
    signature = signature_of(op, stated, Parameters() if isinstance(kernel, Named) else parameters_of(kernel))
    keywords = {name: keywords_of(signature)[name] for name in stated}
    return Adapted(kernel, op.name, keywords, signature_of(op).arguments, signature)


def signature_of(
    op: Operation, stated: Mapping[str, Any] | None = None, parameters: Parameters | None = None
) -> Signature:
    """The documented signature, but for these keywords of `adapt`."""
    forms, parameters = dict(stated or {}), parameters or Parameters()
    arguments = _arguments(op, forms.pop("arguments", None))
    integers, returns = _integers(op, arguments, forms.pop("integers", None)), _names(forms.pop("returns", ()))
    for keyword, value in forms.items():
        known = [choice.value for choice in op.choices.of(keyword)]
        if not known:
            raise ValueError(f"a {op.name} kernel has no choice of {keyword}")
        if value not in known:
            raise ValueError(f"{keyword} must be {' or '.join(map(repr, known))}, not {value!r}")
    choices = op.choices.documented | forms
    return Signature(
        arguments,
        by_name=_by_name(op, arguments, without_variants(op, parameters, arguments)),
        variants={
            variant.name: each.name
            for variant in op.case.declared()
            for each in parameters.listed
            if variant.variant and each.by_name and variant.is_called(each.name)
        },
        unset={each.name: each.default for each in op.case.declared() if each.variant and each.name in arguments},
        choices=choices,
        steps=tuple(step for choice in op.choices.chosen(choices) for step in choice.steps),
        after=tuple(choice.after for choice in op.choices.chosen(choices) if choice.after),
        is_autograd_apply=parameters.is_autograd_apply,
        integers=integers,
        returns=returns,
        reader=_reader(op, returns) if returns else None,
        buffers=tuple(each for each in op.choices.buffers if each.name in arguments),
    )


def keywords_of(signature: Signature) -> dict[str, Any]:
    """The keywords of `adapt` that state a signature."""
    keywords: dict[str, Any] = {"arguments": signature.arguments, **signature.choices}
    if types := set(signature.integers.values()):
        keywords["integers"] = types.pop() if len(types) == 1 else dict(signature.integers)
    return keywords | ({"returns": signature.returns} if signature.returns else {})


def fields_of(op: Operation) -> list[Field]:
    """Those that a kernel of the documented signature gets by position."""
    return [each for each in op.case.declared() if not each.variant]


def integer_tensors(op: Operation, arguments: Sequence[str]) -> list[str]:
    """The names of the operation's own, and of the buffers among these arguments that hold integers."""
    fields = [each.name for each in op.case.declared() if each.kind is Kind.INTEGERS]
    return fields + [each.name for each in op.choices.buffers if each.holds_integers and each.name in arguments]


def without_variants(op: Operation, parameters: Parameters, placed: Sequence[str] = ()) -> Parameters:
    """Those that are left for the other arguments. A variant goes by keyword, and so must all that follow it."""
    variants = [each for each in op.case.declared() if each.variant and each.name not in placed]
    listed, by_position = [], True
    for parameter in parameters.listed:
        if parameter.by_name and any(each.is_called(parameter.name) for each in variants):
            by_position &= not parameter.by_position
        else:
            listed.append(replace(parameter, by_position=parameter.by_position and by_position))
    return replace(parameters, listed=tuple(listed), more_by_position=parameters.more_by_position and by_position)


def named_parameters(op: Operation, signature: Signature, parameters: Parameters) -> dict[str, str]:
    """For each argument that lands in a parameter with a name, that name."""
    slots = without_variants(op, parameters, signature.arguments).positional
    return {ours: slot.name for ours, slot in zip(signature.positional, slots)} | dict(signature.by_name)


def choices_named(op: Operation, signature: Signature, parameters: Parameters) -> dict[str, str]:
    """The keywords of `adapt` that the name of the parameter for the scores speaks for, as `logits` does."""
    return op.choices.named_by(named_parameters(op, signature, parameters).get(op.case.declared()[0].name, ""))


def options_of(op: Operation, parameters: Parameters) -> set[str]:
    """The names of the parameters that a kernel takes by keyword, besides the operation's own arguments."""
    fields = fields_of(op)
    tensors = without_variants(op, parameters).positional[: sum(each.kind is not Kind.SETTING for each in fields)]
    named = [each.name for each in parameters.listed if each.by_name and each not in tensors]
    return {name for name in named if not any(each.kind is Kind.SETTING and each.is_called(name) for each in fields)}


def _names(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _arguments(op: Operation, given: Sequence[str] | None) -> tuple[str, ...]:
    if given is None:
        return tuple(each.name for each in fields_of(op))
    fields = {each.name: each for each in op.case.declared()}
    buffers, arguments = op.choices.buffers, []
    for name in _names(given):
        meant = [each.name for each in fields.values() if isinstance(name, str) and each.is_called(name)]
        meant += [each.name for each in buffers if isinstance(name, str) and each.is_called(name)]
        if not meant or meant[0] in arguments:
            problem = f"names {meant[0]} twice" if meant else f"names {name!r}"
            known = ", ".join([*fields, *(each.name for each in buffers)])
            raise ValueError(f"arguments {problem}; those of {op.name} are {known}")
        arguments.append(meant[0])
    if missing := [name for name, each in fields.items() if not each.is_setting and name not in arguments]:
        raise ValueError(f"arguments lacks {missing[0]}; only a setting can be built into a kernel")
    outputs = [each.name for each in buffers if each.is_output]
    if any(each.name in arguments for each in buffers) and not set(outputs) <= set(arguments):
        raise ValueError(f"a kernel with output parameters takes {' and '.join(outputs)}, but arguments lacks one")
    return tuple(arguments)


def _by_name(op: Operation, arguments: tuple[str, ...], parameters: Parameters) -> dict[str, str]:
    """The arguments that only a keyword can reach, as a blank that comes after `reduction` or goes into **kwargs."""
    fields, places = {each.name: each for each in op.case.declared()}, [each.name for each in parameters.positional]
    beyond = [each.name for each in parameters.listed if each.by_name and each.name not in places[: len(arguments)]]
    inputs = {name: at for at, name in enumerate(arguments) if name in fields}
    placeless = [name for name, at in inputs.items() if fields[name].kind is Kind.SETTING or at >= len(places)]
    overflows = parameters.more_by_name and not parameters.more_by_position
    settings = [name for name, at in inputs.items() if fields[name].kind is Kind.SETTING and at >= len(places)]
    in_kwargs = {name: name for name in settings if overflows}
    return in_kwargs | {name: theirs for name in placeless for theirs in beyond if fields[name].is_called(theirs)}


def _integers(op: Operation, arguments: Sequence[str], given: object) -> dict[str, str]:
    tensors = integer_tensors(op, arguments)
    if given is not None and not tensors:
        raise ValueError(f"a {op.name} kernel gets no integer tensors")
    types = dict.fromkeys(tensors, op.choices.integers[0])
    wanted = given if isinstance(given, Mapping) else dict.fromkeys(tensors, given) if given else {}
    for name, dtype in wanted.items():
        if name not in tensors:
            raise ValueError(f"integers names {name!r}; the integer tensors are {', '.join(tensors)}")
        types[name] = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        if types[name] not in op.choices.integers:
            raise ValueError(f"integers must be 'int32' or 'int64', not {dtype!r}")
    return types


def _reader(op: Operation, returns: tuple[str | None, ...]) -> Returns:
    named = sorted(str(name) for name in returns if name is not None)
    for reader in op.choices.returns:
        if sorted(reader.names) == named:
            return reader
    known = "; or ".join(" and ".join(map(repr, reader.names)) for reader in op.choices.returns)
    raise ValueError(f"returns must name, in any order and with None for the rest: {known or 'nothing'}. Got {returns}")
