"""How a kernel was called, in words; and if that could not be worked out, what to do."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..backend.discover import Discovery, SignatureProblem
from ..backend.given import hidden_tensors
from ..backend.guesses import contradiction
from ..backend.subject import Subject
from ..checking.outcome import walk
from ..checking.probes import Role
from ..checking.record import Record
from ..core.adapt import fields_of, keywords_of, named_parameters, signature_of
from ..core.case import Case, Kind
from ..core.supports import Supports
from ..core.traits import Recipe
from ..core.trial import Trial, first_line
from ..core.verdict import Cause
from ..core.words import joined
from ..operations import operation, operation_names
from .unanswered import raised_at
from .wording import setting_words, supports_line


def called(record: Record) -> str:
    """The signature, as in "It was called with (gating, k). It returns (ids, weights)."."""
    subject, signature = record.subject, record.subject.signature
    forms = [choice.words for choice in subject.op.choices.chosen(signature.choices) if choice.words]
    if signature.integers:
        differs = any(subject.dtypes(own.ran) != subject.dtypes(own.ran.without_integer_types()) for own in record.own)
        forms.append(integer_words(signature.integers) + (" (in the generated inputs)" if differs else ""))
    scores = subject.op.case.declared()[0].name  # named for what the kernel got, which may be logits or log-probs
    names = [signature.choices.get("scores", name) if name == scores else name for name in signature.arguments]
    said = f"It was called with ({', '.join(names).replace('-', '_')})"
    if keywords := _variant_keywords(record):
        said += f" and, by name, {joined(keywords)}"
    if forms:
        said += f". It was given {joined(forms)}, as it expects"
    if record.discovery and (built_in := record.discovery.built_in):
        said += f". It always uses {domain_words(subject, built_in)}"
    if signature.returns:
        said += f". It returns ({', '.join(name or 'something else' for name in signature.returns)})"
    elif any(Cause.REDUCTION in each.conventions for each in record.outcomes if each.role is Role.BASIC):
        said += ". It sums or averages its losses"
    return f"{said}."


def _plain_case(record: Record) -> Case:
    return record.checks.build(record.checks.inside(Recipe({}), Supports()), Supports())


def _variant_keywords(record: Record) -> list[str]:
    """The kernel's own names for the variants that it was passed."""
    subject, signature = record.subject, record.subject.signature
    wanted = _variants_wanted(record).union(record.discovery.needs if record.discovery else ())
    passed = [name for name in subject.op.case.variant_names() if name in wanted]
    return [signature.keyword(name) for name in passed if subject.takes(name) and name not in signature.arguments]


def _variants_wanted(record: Record) -> set[str]:
    """Those that are not plain, in `supports` or in the user's cases."""
    plain = _plain_case(record)
    declared = [name for name in plain.variant_names() if name in record.declared]
    wanted = {name for name in declared if set(record.declared.allowed[name]) != {plain.settings[name]}}
    return wanted.union(*(case.variants for case in record.cases))


def was_worked_out(record: Record) -> bool:
    """Whether the call differs from both the documented and the stated one."""
    subject = record.subject
    stated = signature_of(subject.op, subject.stated)
    built_in = record.discovery and record.discovery.built_in.without(record.declared.allowed)
    return bool(built_in) or keywords_of(subject.signature) != keywords_of(stated)


def is_negated(record: Record) -> bool:
    """Whether it was found, and not stated, that the kernel returns minus the loss."""
    return record.subject.signature.choices.get("output") == "log-prob" and "output" not in record.subject.stated


def integer_words(types: Mapping[str, str]) -> str:
    """As in "int32 integers", or "int64 targets and int32 input_lengths"."""
    if len(set(types.values())) == 1:
        return f"{next(iter(types.values()))} integers"
    return joined(f"{dtype} {name}" for name, dtype in types.items())


def calling_notes(record: Record) -> Iterator[str]:
    """The signature, and the sizes and settings that the probes kept to."""
    found = record.discovery
    if found is None or is_unknown(record):
        return
    yield called(record)
    if was_worked_out(record) and not record.subject.backend.library:
        yield f"That signature was found by trying the usual ones. To skip the search, pass {adapt_line(record)}"
    if found.misread:
        yield (
            f"If it is not given {joined(found.misread)}, it returns wrong numbers and raises no error. That is a "
            "fault unless its callers know it."
        )
    fixed = found.domain.without(record.declared.allowed)
    if record.cases and fixed.without([record.checks.width, *record.cases[0].settings]):
        yield "It refuses small inputs, so the generated inputs took all the sizes of your batch."
    if asked := record.declared.without(record.given.allowed):
        yield f"As `supports` asks, the test inputs kept to {domain_words(record.subject, asked)}."


def variants_assumed(record: Record) -> Iterator[str]:
    """Those that came from the kernel, and those that the user's batch got from `supports`."""
    if record.given:
        yield f"It was judged with {domain_words(record.subject, record.given)}, as it was set up."
    if replaced := [name for name in _tensor_variants(record.subject) if name in record.given]:
        yield f"The {joined(replaced)} that it was set up with was replaced by that of each input that has one."
    for own in record.own[:1]:
        added = Supports.at(own.ran.variant_settings).without(own.case.variants)
        if added := added.without(record.given.allowed):
            yield f"Your batch ran with {domain_words(record.subject, added)}, as `supports` asks."
        if own.ran.variants and not own.change and not np.array_equal(own.ran.values, own.case.values, equal_nan=True):
            yield "Its scores were changed to suit that."


def _tensor_variants(subject: Subject) -> list[str]:
    return [each.name for each in subject.op.case.declared() if each.variant and each.kind is not Kind.SETTING]


def lacking_tensor(record: Record) -> str:
    """What to do if the kernel has no parameter for one that is declared, or in the user's batch; or "" if it has."""
    subject, wanted = record.subject, _variants_wanted(record)
    lacking = [name for name in _tensor_variants(subject) if name in wanted and not subject.takes(name)]
    if not lacking or subject.backend.library:
        return ""
    name, arguments = lacking[0], (*subject.signature.arguments, lacking[0])
    stated = f"lp.adapt({subject.op.name!r}, kernel, arguments={arguments!r})".replace("'", '"')
    return (
        f"{subject.backend.name} takes no {name}, and none can be built in, since it is part of the input. If it keeps "
        f"its own, wrap it in a function that takes `{name}` and stores that there. If it has another name for it, "
        f"give its position, as in {stated}."
    )


def is_unknown(record: Record) -> bool:
    """Whether nothing was learnt, for want of a way to call the kernel."""
    has_problem = bool(record.discovery and record.discovery.problem)
    return has_problem and not any(each.right or each.failed for each in walk(record.outcomes))


def unknown_sentence(record: Record) -> str:
    """Why no way to call the kernel was found, and what to do."""
    found, name, device = record.discovery, record.subject.backend.name, record.subject.device
    assert found
    if found.problem is SignatureProblem.OTHER_VARIANT:
        return _other_variant_sentences(record, found)
    if found.problem is SignatureProblem.CONTRADICTED:
        return _both_readings(record)
    if found.problem is SignatureProblem.OTHER_REDUCTION:
        kept = str(record.subject.parameters.attributes["reduction"])
        unmeant, meant = (supports_line(record, Supports(reductions=each)) for each in ((kept,), ()))
        return (
            f'{name} has reduction="{kept}", but reduces its losses in another way. If that is meant, check it with '
            f"{meant}. If not, that is a fault, and {unmeant} gives the bug report."
        )
    if found.problem is SignatureProblem.HIDDEN_INPUT:
        ours, theirs = next(iter(hidden_tensors(record.subject).items()))
        return (
            f"{name} keeps a {ours} of its own, in `{theirs}`, so its right answers cannot be worked out. Wrap it "
            f"in a function that takes `{ours}` and stores that there, and name its model or settings in `supports`."
        )
    if other := _likelier_operation(record.subject):
        return (
            f"{name} was checked as {record.subject.op.name}, but its parameters are those of {other}. "
            f'If that is what it computes, set `op` to "{other}".'
        )
    detail = first_line(found.trials[0].detail) if found.trials else "no input fits its settings"
    if found.problem is SignatureProblem.FITS_NONE:
        return (
            f"{name} answers, but is wrong under every usual signature, so it is either faulty or was called "
            f"wrongly. Under the nearest signature, {detail}."
        )
    if where := raised_at(found.trials[0].result if found.trials else None):
        return f"{name} gave no answer, on device {device}. The reason given is: {detail}. {where}"
    return f"{name} could not be called with any usual signature, on device {device}. The reason given is: {detail}."


def _likelier_operation(subject: Subject) -> str:
    """Another operation whose inputs more of the kernel's parameters are named after, or ""."""

    def matches(op: str) -> int:
        fields = fields_of(operation(op))
        return sum(any(field.is_called(each.name) for field in fields) for each in subject.parameters.listed)

    likeliest = max(operation_names(), key=lambda op: (matches(op), -len(fields_of(operation(op)))))
    return likeliest if matches(likeliest) > matches(subject.op.name) else ""


def _both_readings(record: Record) -> str:
    """With an `lp.adapt` line for the signature that fits its answers, and one for that which its parameters say."""
    subject, signature = record.subject, record.subject.signature
    parameter, instead = contradiction(subject, signature) or ("", {})
    given = {theirs: ours for ours, theirs in named_parameters(subject.op, signature, subject.parameters).items()}
    forms = [choice.words for choice in subject.op.choices.chosen(signature.choices) if choice.keyword in instead]
    how = f"is given {joined(forms or [given[parameter]])}" if parameter in given else "is left out"
    return (
        f"{subject.backend.name} fits the exact answer only if its parameter `{parameter}` {how}. If that is meant, "
        f"check {adapt_line(record)}. If not, that is a fault, and checking {adapt_line(record, **instead)} gives the "
        "bug report."
    )


def _other_variant_sentences(record: Record, found: Discovery) -> str:
    """With a line for either reading, unless it gives no answer at all as a plain kernel."""
    subject, meant, plain = record.subject, {**found.variant, **found.needs}, _plain_case(record)
    said = (
        f"{subject.backend.name} is right only with {domain_words(subject, Supports.at(meant))}, which you did not "
        f"declare. If that is meant, check it with {supports_line(record, Supports.at(meant))}."
    )
    if changed := [name for name in (*plain.variant_names(), *found.built_in.allowed) if name in found.variant]:
        unmeant = supports_line(record, Supports.at({changed[0]: plain.settings[changed[0]], **found.needs}))
        said += f" If not, that is a fault, and {unmeant} gives the bug report."
    return said


def signature_help(record: Record) -> Iterator[str]:
    """If no way to call the kernel was found: what it was passed, and what the user can try."""
    found = record.discovery
    needs_no_more = SignatureProblem.HIDDEN_INPUT, SignatureProblem.CONTRADICTED, SignatureProblem.OTHER_REDUCTION
    if not (found and is_unknown(record)) or found.problem in needs_no_more:
        return
    if found.problem is SignatureProblem.OTHER_VARIANT:
        yield called(record)
        return
    if found.trials:
        yield f"It was passed {_passed(record.subject, found.trials[0])}."
        if traceback := found.trials[0].result.traceback:
            yield traceback
    yield f"It was checked as {record.subject.op.name}. If it computes something else, set `op`."
    other = "cuda" if record.subject.device == "cpu" else "cpu"
    yield (
        f"Its tensors were on device {record.subject.device}. If it runs only on another, name that, as in "
        f'device="{other}" or --device {other}.'
    )
    yield f"If it wants to be called in another way, edit this line, and check its result instead: {adapt_line(record)}"
    yield "If it needs further arguments, pass them in `options`, or wrap it in a function that supplies them."
    plain = _plain_case(record)
    fixed = {record.checks.width: plain.sizes[record.checks.width]}
    example = fixed | {name: value for name, value in plain.settings.items() if name in plain.arguments}
    example |= found.built_in.fixed
    line = supports_line(record, Supports.at(example).without(record.declared.allowed))
    yield f"If it is built for certain sizes or settings, declare them, as in {line}."


def _passed(subject: Subject, trial: Trial) -> str:
    """Each argument as the kernel got it: a tensor's dtype and shape, with its values if they are few."""
    import torch

    case, dtypes = trial.call.case, subject.dtypes(trial.call.case)
    given = case.arguments | case.variants
    inputs = {name: torch.tensor(value, device="cpu") if name in dtypes else value for name, value in given.items()}
    passed, said = subject.signature.translated(inputs), []
    for name in subject.signature.arguments:
        value = passed[name]
        if name not in given and torch.is_tensor(value):
            said.append(f"{name}: an output, {str(value.dtype).removeprefix('torch.')} of shape {list(value.shape)}")
        elif name not in dtypes:
            said.append(f"{name} = {value!r}")
        else:
            listed = "" if value.is_floating_point() or value.numel() > 16 else f" = {value.tolist()}"
            said.append(f"{name}: {dtypes[name]} of shape {list(value.shape)}{listed}")
    return "; ".join(said)


def adapt_line(record: Record, **changes: object) -> str:
    """The call of `adapt` that states the signature. Of one that got no answer, only what need not be worked out."""
    subject = record.subject
    keywords = keywords_of(subject.signature) | changes
    if is_unknown(record) and record.discovery and not record.discovery.answered:
        keywords = {name: value for name, value in keywords.items() if name in ("arguments", *subject.stated)}
    if keywords.get("integers") == subject.op.choices.integers[0] and "integers" not in subject.stated:
        del keywords["integers"]  # stated, it would replace the types of the user's batch
    spelt = ", ".join(f"{keyword}={value!r}" for keyword, value in keywords.items())
    return f"lp.adapt({subject.op.name!r}, kernel, {spelt})".replace("'", '"')


def domain_words(subject: Subject, domain: Supports) -> str:
    """As in "8 experts and k = 1 to 8"."""
    settings = {each.name: each for each in subject.op.case.declared() if each.is_setting}
    return joined(setting_words(name, values, settings.get(name)) for name, values in domain.allowed.items())
