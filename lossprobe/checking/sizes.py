"""Does the failure come and go with one size? Asked on low-loss inputs, so that large ones keep their power."""

import math
from dataclasses import dataclass

from ..operation import Call, seeded_case
from ..trial import Trial
from ..verdict import Verdict
from .lab import Lab, went_wrong

_LEAST_GOOD = 4  # many plain faults spare the sizes below this, for want of anything to get wrong


@dataclass(frozen=True)
class Boundary:
    axis: str
    good: int
    bad: int
    trial: Trial
    sentence: str


def find_boundary(lab: Lab, trial: Trial) -> Boundary | None:
    seen: dict[tuple[int, ...], Trial] = {}

    def at(sizes: dict[str, int], seed: int = 0) -> Trial:
        sizes = lab.op.fit(sizes)
        if (key := (seed, *sizes.values())) not in seen:
            seen[key] = lab.run(Call(seeded_case(lab.op.name, seed, lab.dtype, **sizes)))
        return seen[key]

    def fails(sizes: dict[str, int]) -> bool:
        return lab.persists(trial, at(sizes))

    def between(sizes: dict[str, int], axis: str, good: int, bad: int) -> Boundary | None:
        guess = bad - 1 if good < bad else bad + 1  # the probes have often found the very edge
        while abs(bad - good) > 1:
            good, bad = (good, guess) if fails({**sizes, axis: guess}) else (guess, bad)
            guess = (good + bad) // 2
        pairs = [(at({**sizes, axis: bad}, seed), at({**sizes, axis: good}, seed)) for seed in (0, 1)]
        if good < _LEAST_GOOD or not all(wrong.failed and lab.relieves(wrong, right) for wrong, right in pairs):
            return None
        sentence, beyond = _sentence(axis, good, bad, pairs[0][0]), bad + bad - good
        if beyond and lab.relieves(pairs[0][0], at({**sizes, axis: beyond})):
            sentence += f" It is right again at {beyond:,}, so the fault picks out some sizes, not all beyond one."
        return Boundary(axis, good, bad, pairs[0][0], sentence)

    sizes = lab.op.fit(trial.call.case.sizes)
    if not fails(sizes):
        return None
    needed = []
    for axis, least in lab.op.smallest.items():
        lowered = lab.op.fit({**sizes, axis: min(least, sizes[axis])})
        if fails(lowered):
            sizes = lowered
        else:
            needed.append((axis, lowered[axis]))
    for axis, good in needed:
        bad = sizes[axis]
        for size in [] if trial.result.fatal else [2**power + 1 for power in range(2, 17)]:
            if good < size < bad:
                good, bad = (good, size) if fails({**sizes, axis: size}) else (size, bad)
        if found := between(sizes, axis, good, bad):
            return found
    for axis in [] if trial.result.fatal else lab.op.smallest:  # wrong at small sizes, but perhaps not at round ones
        roomy = lab.op.fit({**sizes, axis: 64})
        if math.prod(roomy.values()) > 2**24:
            continue
        spared = [
            n for n in (4, 5, 8, 16, 32, 64) if at({**roomy, axis: n}).verdict in (Verdict.MATCH, Verdict.CONVENTION)
        ]
        for good in spared if len(spared) >= 2 else ():
            for bad in (good - 1, good + 1):
                if fails({**roomy, axis: bad}) and (found := between(roomy, axis, good, bad)):
                    return found
    return None


def _sentence(axis: str, good: int, bad: int, wrong: Trial) -> str:
    size = f"{axis} = {good:,}" if len(axis) == 1 else f"{good:,} {'samples' if axis == 'batch' else axis}"
    subject, _, state = went_wrong(wrong).rpartition(" ")
    if state != "wrong":
        return f"It is right at {size}. At {bad:,}, {went_wrong(wrong).lower()}."
    both = "; the loss is right at both" * (wrong.judgement.symptom == "grad")
    return f"{subject} right at {size} and wrong at {bad:,}{both}."
