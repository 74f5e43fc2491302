"""Every kernel of the zoo gets its verdict and its cause, and a script that fails until it is mended."""

import json
from functools import partial
from pathlib import Path

import bench
import pytest
from disguises import CURED, DISGUISES

import lossprobe as lp
from benchmarks.zoo import CROSS_ENTROPY, HONEST, PLANTED, VARIANTS
from benchmarks.zoo.entry import SCHEDULER, attach, inside

pytestmark = pytest.mark.whole
RELEASED = json.loads((Path(__file__).parent / "data" / "release" / "zoo.json").read_text())
MENDED = {entry.op: entry.kernel for entry in reversed(HONEST)}  # the ones that the faults were planted in


def test_the_zoo_is_large_and_covers_every_cause():
    assert len(PLANTED) >= 40 and len(HONEST) >= 12
    others = {"hidden-softmax", "zero-infinity", "sentinel", "integer-type", "float-type"}  # conventions, own cases
    assert {entry.cause for entry in (*PLANTED, *VARIANTS, *CROSS_ENTROPY) if entry.cause} == set(lp.Cause) - others
    assert set(RELEASED) <= {entry.name for entry in (*PLANTED, *HONEST)}


def mended(entry, finding):
    """Two planted CTC kernels have torch's form of the gradient, and some kernels take upstream weights."""
    if finding._trial.result.weights or finding._trial.form == "plus exp(log_probs)":
        return partial(with_graph, entry.op, finding._trial.form)
    return MENDED[entry.op]


def with_graph(op, form, x, targets, frames, *rest):
    loss, grad = MENDED[op](x, targets, frames, *rest)
    if form == "plus exp(log_probs)":
        grad = grad + x.detach().exp() * (inside(frames, len(x)).T & loss.isfinite())[..., None]
    shape = [-1 if axis == "batch" else 1 for axis in getattr(lp, op).generate().axes]
    return attach(x, loss, lambda upstream: grad * upstream.reshape(shape))


# Their faults start at sizes beyond a quick check, so they are checked whole, at little else than that size.
LARGE = {
    "planted-ctc-one-block-of-labels": {"batch": 1, "classes": 5, "frames": range(1, 1100)},
    "planted-ctc-frame-buffer": {"batch": 1, "classes": 5, "labels": 3},
    "planted-rnnt-one-block-of-columns": {"batch": 1, "classes": 5, "frames": 4},
    "planted-topk-one-grid-of-rows": {"experts": 8, "k": 2},
}
# It needs both several samples and a repeated label, and a trait names the cause.
CAUSES = {"planted-ctc-stale-skip-flags": "repeated-labels"}
ENTRIES = [pytest.param(each, id=each.name) for each in (*PLANTED, *HONEST)]


def checked(entry, kernel, race_seed=0):
    """These kernels check their labels and lengths, so that even the hazards need no real child."""
    SCHEDULER.seed(race_seed)
    supports = LARGE.get(entry.name, entry.supports)
    return bench.simulated(entry.op, kernel, strict=entry.hazard, supports=supports, quick=entry.name not in LARGE)


@pytest.mark.parametrize(
    ("entry", "disguise"),
    [(entry, DISGUISES[entry.op][number % 3]) for number, entry in enumerate(PLANTED)],
    ids=lambda each: getattr(each, "name", None),
)
def test_another_signature_hides_no_fault(entry, disguise, tmp_path):
    """To be quick, each kernel gets one of the disguises."""
    report = checked(entry, disguise(entry.kernel))
    if (entry.name, disguise) in CURED:
        assert report.ok
        return
    assert report.checked and not report.ok
    finding = next(each for each in report.findings if each.verdict == "wrong" and each.hazard == entry.hazard)
    with pytest.raises(AssertionError, match="observed|overwritten|accepted"):
        bench.run_script(report, finding, disguise(entry.kernel), tmp_path)
    bench.run_script(report, finding, disguise(mended(entry, finding)), tmp_path)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_kernel_keeps_its_verdict_and_causes_and_its_script_fails_until_it_is_mended(entry, tmp_path):
    report = checked(entry, entry.kernel)
    assert report.checked and report.ok == (entry.cause is None)
    if entry.cause:
        finding = next(each for each in report.findings if each.verdict == "wrong" and each.hazard == entry.hazard)
        assert finding.cause == CAUSES.get(entry.name, entry.cause)
        with pytest.raises(AssertionError, match="observed|overwritten|accepted"):
            bench.run_script(report, finding, entry.kernel, tmp_path)
        bench.run_script(report, finding, mended(entry, finding), tmp_path)


@pytest.mark.parametrize("entry", [each for each in PLANTED if each.cause == "non-deterministic"], ids=lambda e: e.name)
def test_a_race_is_not_taken_for_another_signature(entry):
    for race_seed in range(12):
        report = checked(entry, entry.kernel, race_seed)
        assert bench.causes(report) == ["non-deterministic"] and report._record.discovery.first_guess
