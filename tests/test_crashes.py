"""Deaths, hangs and slowness, in a stand-in for a child. test_check.py has some in a real one."""

import itertools

import bench
import kernels
import numpy as np
import pytest
from bench import Dies, causes, simulated

import lossprobe as lp
from lossprobe.core.result import Status


@pytest.mark.parametrize(("op", "axis"), [("topk", 0), ("topk", 1), ("ctc", 0), ("ctc", 1), ("ctc", 2)])
@pytest.mark.parametrize("limit", [64, 200])
def test_a_deadlock_above_any_size_fails_and_is_located(op, axis, limit):
    name, deaths = getattr(lp, op).generate().axes[axis], []
    arguments = {"takes": lambda x: np.inf if x.shape[axis] > limit else 0.001, "deaths": deaths}
    report = simulated(op, getattr(kernels, op), **arguments)
    (finding,) = report.findings
    assert (finding.verdict, finding.cause, finding.case.sizes[name]) == ("crash", "size-threshold", limit + 1)
    assert report.headline.startswith(f"FAILED: The kernel hangs at {limit + 1} ") and len(deaths) <= 25


@pytest.mark.parametrize("power", [1, 2])
def test_a_kernel_that_is_only_slow_is_not_accused(power):
    report = simulated("topk", kernels.topk, lambda x: 0.01 + (x.size / 60) ** power)
    assert report.headline.startswith("LIMITED: The kernel ran out of time on") and not report.findings


@pytest.mark.parametrize(
    ("takes", "hangs"),
    [(lambda x: x.size / 100, False), (lambda x: np.inf if len(x) > 2000 else x.size / 1e6, True)],
)
def test_a_batch_far_beyond_the_timed_sizes_is_told_slow_or_hung_by_timing_the_way_there(takes, hangs):
    report = simulated("topk", kernels.topk, takes, cases=[lp.topk.generate(2048, 256, 64)], quick=False)
    assert not report.ok and causes(report) == ["size-threshold"] * hangs


def ending(rows, *statuses):
    """Planted: on this many rows, its process ends in each of these ways in turn."""
    endings = itertools.cycle(statuses)

    def planted(gating, *rest):
        if len(gating) == rows:
            raise Dies(next(endings))
        return kernels.topk(gating, *rest)

    return planted


@pytest.mark.parametrize(
    ("rows", "statuses", "verdict"),
    [
        (9, [Status.KILLED], "crash"),
        (8000, [Status.KILLED], "inconclusive"),
        (8000, [Status.DIED, Status.KILLED], "crash"),
        (8000, [Status.DIED, Status.TIMED_OUT], "crash"),
    ],
)
def test_sigkill_is_lack_of_memory_only_on_a_large_case_and_hides_no_crash(rows, statuses, verdict):
    report = simulated("topk", ending(rows, *statuses), cases=lp.topk.generate(rows))
    assert report.probes.set_index("group").verdict["your cases"] == verdict


@pytest.mark.parametrize(
    ("status", "calls", "fails"),
    [
        (Status.DIED, {13}, True),
        (Status.TIMED_OUT, {13}, False),
        (Status.KILLED, {13}, False),
        (Status.TIMED_OUT, {13, 16}, True),
    ],
)
def test_an_ending_that_a_fresh_process_does_not_repeat(status, calls, fails):
    count = itertools.count()

    def kernel(*arguments):
        if not arguments[0].requires_grad and next(count) in calls:
            raise Dies(status)
        return kernels.topk(*arguments)

    report = simulated("topk", kernel)
    assert report.ok != fails and (fails or "did not happen again" in str(report))


def test_probes_like_those_that_killed_it_are_left_out_and_the_others_still_run():
    def planted(gating, k, renormalize):
        if renormalize:
            raise Dies
        return kernels.topk(gating[:, :100], k, renormalize)

    deaths = []
    assert sorted(causes(simulated("topk", planted, deaths=deaths))) == ["renormalization", "size-threshold"]
    assert len(deaths) < 30


def test_a_kernel_that_stops_working_has_crashed():
    count = itertools.count()
    report = bench.quick("topk", kernels.refusing(lambda *_: next(count) > 40))
    assert report.headline.startswith("FAILED") and "now refuses even input that it answered before" in report.headline


def test_a_kernel_that_never_works_is_not_accused_of_accepting_labels():
    report = simulated("ctc", lambda *_: None, strict=True)
    assert [finding.cause for finding in report.findings] == ["unexplained"]
    assert report.covered["hazard: invalid labels"] == "3 wrong"
