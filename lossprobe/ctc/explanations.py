"""A wrong model that only a CTC kernel can fit."""

from ..core.checks import Experimenter, Explanation, Rank, Reach
from ..core.measure import measure
from ..core.trial import Trial
from ..core.verdict import Cause


def softmax_term_missing(experiments: Experimenter, trial: Trial) -> str:
    """The loss is that of logits, and the gradient that of log-probs."""
    of_logits = Cause.HIDDEN_SOFTMAX in trial.conventions or not trial.exact.case.meant_as_log_probs
    if not (trial.failure.in_gradient and (of_logits or Cause.HIDDEN_SOFTMAX in trial.terms.stated)):
        return ""
    part = trial.parts["grad"]
    if measure(part.observed, trial.exact.plain_grad, part.allowed, part.spacing, part.scale).outside:
        return ""
    return "It applies a softmax to its input, and its gradient lacks that softmax's term, so on logits it is wrong."


SOFTMAX_TERM_MISSING = Explanation(Cause.HIDDEN_SOFTMAX, softmax_term_missing, Rank.BEFORE_FEATURES, Reach.ANY_INPUT)
