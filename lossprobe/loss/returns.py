"""What a loss kernel may return."""

from collections.abc import Iterator

from ..core.case import Case
from ..core.result import Item
from ..core.signature import Returns

RETURNS = Returns(("loss", "grad")), Returns(("loss",))


def guess_returns(case: Case, items: tuple[Item, ...]) -> Iterator[tuple[str | None, ...]]:
    """What may be a gradient is judged as one. It is left out only if its shape is wrong and autograd can stand in."""
    floats = {position: item for position, item in enumerate(items) if item.is_float}
    losses = [position for position, item in floats.items() if item.shape in ((), (1,), (case.batch_size,))]
    for loss in losses:
        grads = [
            position
            for position, item in floats.items()
            if item.size == case.values.size or (len(item.shape) == case.values.ndim and not items[loss].has_graph)
        ]
        for grad in grads or [-1]:
            yield tuple({loss: "loss", grad: "grad"}.get(position) for position in range(len(items)))
