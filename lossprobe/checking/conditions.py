"""All that a failure needs: which sizes, and which traits. Each is shown by an input that lacks only that one."""

from dataclasses import dataclass

from ..core.call import Call
from ..core.case import Sizes
from ..core.checks import Answer
from ..core.mixes import Mix, Trait
from ..core.trial import Trial
from ..core.verdict import Cause
from ..core.words import counted, joined
from .experiments import Experiments
from .family import Family
from .sizes import Boundary, find_boundaries

_LARGE = 32  # a fault that needs less may only need something to get wrong


@dataclass(frozen=True, eq=False)
class Conditions:
    """`trial` has them all, and little else."""

    trial: Trial
    boundaries: tuple[Boundary, ...]
    traits: dict[Trait, str]  # each with what the kernel is right on in its place
    settings: dict[str, str]  # the plain ones that it needs, likewise
    large: dict[str, int]  # axes that it needs to be large, with no sharp boundary, and a size that is spared

    @property
    def needs_a_size(self) -> bool:
        return bool(self.boundaries or self.large)

    @property
    def cause(self) -> Cause:
        """A trait says more than a size about where to look."""
        causes = [trait.cause for trait in self.traits if trait.cause]
        return causes[0] if causes else Cause.SIZE_THRESHOLD if self.boundaries else Cause.UNEXPLAINED

    @property
    def sentences(self) -> str:
        """The conditions, then the evidence for each."""
        failure, sizes = self.trial.failure, self.trial.call.case.sizes
        others = {trait.words: absent for trait, absent in self.traits.items()} | self.settings
        if len(self.boundaries) == 1 and not others:
            also = [f"It also needs more than {counted(size, axis)}." for axis, size in self.large.items()]
            return " ".join([self.boundaries[0].sentences, *also])
        needed = [*(each.words for each in self.boundaries), *(f"a large enough {_noun(axis)}" for axis in self.large)]
        spared = {each.axis: each.good for each in self.boundaries} | self.large
        instead = [f"at {counted(size, axis)}" for axis, size in spared.items()]
        instead += [f"with {absent}" for absent in others.values()]
        at = f"at {joined(counted(sizes[axis], axis) for axis in spared)}" if spared else "then"
        said = [f"{failure.complaint} only with {joined([*needed, *others])}."]
        said.append(f"It fails {at}, and not {', nor '.join(instead)}.")
        return " ".join([*said, *(each.trade_off for each in self.boundaries if each.trade_off)])

    def at_its_boundaries(self, call: Call) -> bool:
        """Whether its sentences hold for this call too."""
        axes = [*(each.axis for each in self.boundaries), *self.large]
        return all(call.case.sizes[axis] == self.trial.call.case.sizes[axis] for axis in axes)

    def sizes_account_for(self, call: Call) -> bool:
        """Whether a like failure on this call is the same fault again, as far as sizes can tell."""
        return self.cause is Cause.SIZE_THRESHOLD and all(each.includes(call) for each in self.boundaries)


def _noun(axis: str) -> str:
    return axis if axis == "batch" or len(axis) == 1 else f"number of {axis}"


def of_sizes(experiments: Experiments, failed: Trial) -> Conditions | None:
    """Those of a failure that plain inputs show too. None if it needs no size."""
    family, sizes = Family(experiments, failed), experiments.checks.fit(failed.call.case.sizes)
    if family.answer(sizes) is not Answer.PERSISTS:
        return None
    boundaries, sizes = find_boundaries(family, sizes)
    return _conditions(family, sizes, boundaries) if boundaries else None


def of_mix(experiments: Experiments, failed: Trial, mix: Mix) -> Conditions | None:
    """Those of a failure that this mix shows. None if it does not."""
    family, sizes = Family(experiments, failed, mix), experiments.checks.fit(mix.sizes)
    if family.answer(sizes) is not Answer.PERSISTS:
        return None
    sizes, _ = family.lowered(sizes)
    family = _with_fewest_traits(family, sizes)
    boundaries, sizes = find_boundaries(family, sizes)
    return _conditions(family, sizes, boundaries)


def _conditions(family: Family, sizes: Sizes, boundaries: list[Boundary]) -> Conditions | None:
    trial = family.telling(sizes)
    if not trial.failed:
        return None
    settings = _needed_settings(family, sizes) if boundaries and not trial.result.fatal else {}
    large = {} if any(each.trade_off for each in boundaries) else _needed_large(family, sizes, boundaries)
    traits = _needed_traits(family, sizes)
    if not traits and family.mix and any(trait.cause for trait in family.mix.traits):
        return None  # without them there was no answer, so the sizes alone must not get the blame
    return Conditions(trial, (*boundaries,), traits, settings, large)


def _cures(other: Trial, family: Family, sizes: Sizes) -> bool:
    return family.experiments.answer(family.telling(sizes), other) is Answer.CURED


def _needed_traits(family: Family, sizes: Sizes) -> dict[Trait, str]:
    mix, mixer = family.mix, family.experiments.checks.mixer
    if not (mix and mixer):
        return {}
    needed = [each for each in mix.traits if _cures(family.of(mix.without(each)).telling(sizes), family, sizes)]
    return {trait: mixer.factor_of(trait).plain for trait in needed}


def _needed_settings(family: Family, sizes: Sizes) -> dict[str, str]:
    """A setting's plain value is a condition too, if another cures the failure."""
    mix, mixer, domain = family.mix or Mix(sizes), family.experiments.checks.mixer, family.experiments.domain
    if mixer is None or family.of(mix).answer(sizes) is not Answer.PERSISTS:
        return {}
    free = [factor for factor in mixer.factors if factor.setting and factor.setting not in domain]
    others = {factor.plain: factor.traits[0] for factor in free if set(factor.traits).isdisjoint(mix.traits)}
    return {
        plain: trait.words
        for plain, trait in others.items()
        if _cures(family.of(mixer.having(mix, trait)).telling(sizes), family, sizes)
    }


def _needed_large(family: Family, sizes: Sizes, boundaries: list[Boundary]) -> dict[str, int]:
    free = [axis for axis in family.floor if axis not in [each.axis for each in boundaries] and sizes[axis] >= _LARGE]
    lowered = {axis: family.experiments.checks.fit({**sizes, axis: family.floor[axis]}) for axis in free}
    return {
        axis: lower[axis]
        for axis, lower in lowered.items()
        if 4 * lower[axis] <= sizes[axis] and _cures(family.telling(lower), family, sizes)
    }


def _with_fewest_traits(family: Family, sizes: Sizes) -> Family:
    """Each trait is taken out if the failure stays, or else replaced by a milder one."""
    mix, mixer = family.mix, family.experiments.checks.mixer
    assert mix and mixer
    for trait in mix.traits:
        candidates = [mix.without(trait), *(mixer.having(mix.without(trait), milder) for milder in trait.milder)]
        for candidate in candidates:
            if trait in mix and (other := family.of(candidate)).answer(sizes) is Answer.PERSISTS:
                family, mix = other, candidate
    return family
