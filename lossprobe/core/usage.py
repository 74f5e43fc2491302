"""What a training loop does around one call of a kernel."""

from enum import Enum


class Usage(str, Enum):  # noqa: UP042
    """The other batch is the call's own, with its samples and its classes in reverse order."""

    ALONE = "a call on its own"
    AFTER_ANOTHER = "another batch of the same shape just before"
    INTERLEAVED = "another batch of the same shape between the forward and the backward pass"
    TWICE = "a second backward pass through one graph"
    NO_GRADIENT = "an input that needs no gradient"
