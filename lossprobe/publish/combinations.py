"""Which combinations of sizes and traits a check has covered, counted on the probes that got a verdict."""

import itertools
from collections.abc import Iterator, Sequence

from ..checking.outcome import Outcome
from ..checking.record import Record
from ..core.covering import Combination, combinations_in, levels_of
from ..core.mixes import Factor, Mix, Mixer
from ..core.probing import COMBINATIONS
from ..core.words import counted


def covered(record: Record) -> dict[str, str]:
    """How many of the planned pairs and triples, of which levels, and how large two sizes were at once."""
    mixer = record.subject.op.require_checks().mixer
    outcomes = [each for each in record.outcomes if each.probe.group == COMBINATIONS and not each.probe.again]
    answered = [each.final for each in outcomes if each.answered]
    if not (mixer and answered):
        return {}
    planned = set().union(*(_combinations(each.probe.mix, mixer, record) for each in outcomes))
    met = set().union(*(_as_run(each, mixer, record) for each in answered))
    counts = [
        f"{sum(len(each) == size for each in met & planned):,} of {sum(len(each) == size for each in planned):,} {noun}"
        for size, noun in ((2, "pairs of sizes or traits"), (3, "triples of traits"))
    ]
    levels = set().union(*met)
    traits = [trait.words for factor in mixer.factors for trait in factor.traits if trait in levels]
    sizes = {axis: sorted({each.sizes[axis] for each in answered}) for axis in mixer.sizes}
    return {
        "pairs and triples": ", and ".join(counts),
        "their sizes": "; ".join(f"{axis} {', '.join(map(str, each))}" for axis, each in sizes.items()),
        "their traits": "; ".join(traits),
        "largest at once": "; ".join(_frontiers(answered, mixer)),
    }


def _combinations(mix: Mix | None, mixer: Mixer, record: Record, lost: Sequence[Factor] = ()) -> set[Combination]:
    """Without the factors that were lost, or whose setting the kernel's domain decides."""
    assert mix
    decided = record.declared | record.discovery.built_in if record.discovery else record.declared
    void = [factor for factor in mixer.factors if factor in lost or factor.setting in decided]
    unknown = {*void, *(trait for factor in void for trait in factor.traits)}
    return combinations_in([level for level in levels_of(mix, mixer) if level not in unknown])


def _as_run(outcome: Outcome, mixer: Mixer, record: Record) -> set[Combination]:
    """A second try covers nothing of a factor that it may have changed."""
    assert outcome.probe.mix
    dropped = {feature.cause for feature in outcome.dropped}
    lost = [factor for factor in mixer.factors if any(trait.cause in dropped for trait in factor.traits)]
    return _combinations(outcome.probe.mix.at(outcome.sizes), mixer, record, lost)


def _frontiers(answered: Sequence[Outcome], mixer: Mixer) -> Iterator[str]:
    """For each two axes, the pairs of sizes that no other probe exceeds on both."""
    for first, second in itertools.combinations(mixer.sizes, 2):
        pairs = {(each.sizes[first], each.sizes[second]) for each in answered}
        largest = [(a, b) for a, b in sorted(pairs) if sum(c >= a and d >= b for c, d in pairs) == 1]
        yield ", ".join(f"{counted(a, first)} with {counted(b, second)}" for a, b in largest)
