"""How small an error an input could have revealed."""

import bisect
import math
from dataclasses import replace

from ..core.trial import Trial
from ..core.verdict import Output

_ERRORS = [digit * 10.0**power for power in range(-15, 0) for digit in (1, 2, 5)] + [1.0]


def resolution(trial: Trial) -> dict[Output, float]:
    """For each output, the least e for which (1 + e) times what the kernel gave is judged wrong; inf if 1 is not.

    It is measured by judging such outputs, so that it holds under every reading and convention that the judge tries.
    """
    case, result, exact = trial.call.case, trial.result, trial.exact

    def least(position: int, output: Output) -> float:
        def shows(error: float) -> bool:
            if output.gradient:  # to expect less comes to the same, and needs no copy of it
                weights = result.weights or (1.0,) * case.batch_size
                scaled = replace(result, weights=tuple(weight / (1 + error) for weight in weights))
            else:
                outputs = list(result.outputs)
                outputs[position] = outputs[position] * (1 + error)
                scaled = replace(result, outputs=tuple(outputs))
            comparison = exact.compare(scaled, trial.unit, trial.terms)
            return any(part.outside for part in comparison.parts.values())

        return [*_ERRORS, math.inf][bisect.bisect_left(_ERRORS, True, key=shows)]

    judged = [
        (position, output) for position, output in enumerate(case.operation.outputs) if output.name in trial.parts
    ]
    return {output: least(position, output) for position, output in judged if not output.discrete}
