"""All that a failure needs: which sizes, and which traits. Each is shown by an input that lacks only that one."""

from dataclasses import dataclass, replace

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


@dataclass(frozen=True, eq=False)
class Conditions:
    """`trial` has them all, and little else."""

    trial: Trial
    boundaries: tuple[Boundary, ...]
    traits: dict[Trait, str]  # each with what the kernel is right on in its place

    @property
    def cause(self) -> Cause:
        """A trait says more than a size about where to look."""
        causes = [trait.cause for trait in self.traits if trait.cause]
        return causes[0] if causes else Cause.SIZE_THRESHOLD if self.boundaries else Cause.UNEXPLAINED

    @property
    def sentences(self) -> str:
        """The conditions, then the evidence for each."""
        failure = self.trial.failure
        if len(self.boundaries) == 1 and not self.traits:
            return self.boundaries[0].sentences
        needed = [*(each.words for each in self.boundaries), *(trait.words for trait in self.traits)]
        spared = [f"at {counted(each.good, each.axis)}" for each in self.boundaries]
        spared += [f"with {absent}" for absent in self.traits.values()]
        at = f" at {joined(counted(each.bad, each.axis) for each in self.boundaries)}" if self.boundaries else " then"
        evidence = f"It fails{at}, and not {', nor '.join(spared)}."
        return " ".join([f"{failure.complaint} only with {joined(needed)}.", evidence, *self._remarks])

    @property
    def _remarks(self) -> list[str]:
        return [each.trade_off for each in self.boundaries if each.trade_off]

    def at_its_boundaries(self, call: Call) -> bool:
        return all(call.case.sizes[each.axis] == each.bad for each in self.boundaries)

    def sizes_account_for(self, call: Call) -> bool:
        """Whether a like failure on this call is the same fault again, as far as sizes can tell."""
        return self.cause is Cause.SIZE_THRESHOLD and all(each.includes(call) for each in self.boundaries)


def of_sizes(experiments: Experiments, failed: Trial) -> Conditions | None:
    """Those of a failure that plain inputs show too. None if it needs no size."""
    family, sizes = Family(experiments, failed), experiments.checks.fit(failed.call.case.sizes)
    if family.answer(sizes) is not Answer.PERSISTS:
        return None
    boundaries, sizes = find_boundaries(family, sizes)
    return Conditions(family.telling(sizes), (*boundaries,), {}) if boundaries else None


def of_mix(experiments: Experiments, failed: Trial, mix: Mix) -> Conditions | None:
    """Those of a failure that this mix shows. None if it does not."""
    family, sizes = Family(experiments, failed, mix), experiments.checks.fit(mix.sizes)
    if family.answer(sizes) is not Answer.PERSISTS:
        return None
    sizes, _ = family.lowered(sizes)
    family = _with_fewest_traits(family, sizes)
    boundaries, sizes = find_boundaries(family, sizes)
    assert family.mix and experiments.checks.mixer
    trial, traits = family.telling(sizes), {}
    for trait in family.mix.traits:
        if experiments.answer(trial, family.of(family.mix.without(trait)).telling(sizes)) is Answer.CURED:
            traits[trait] = experiments.checks.mixer.factor_of(trait).plain
    return Conditions(trial, (*boundaries,), traits) if trial.failed else None


def _with_fewest_traits(family: Family, sizes: Sizes) -> Family:
    """Each trait is taken out if the failure stays, or else replaced by its milder form."""
    assert family.mix
    mix, untried = family.mix, list(family.mix.traits)
    while untried:
        trait = untried.pop(0)
        candidates = [mix.without(trait)]
        if trait.milder and trait.milder not in mix:
            candidates.append(replace(mix, traits=(*mix.without(trait).traits, trait.milder)))
        for candidate in candidates:
            if (other := family.of(candidate)).answer(sizes) is Answer.PERSISTS:
                family, mix = other, candidate
                break
    return family
