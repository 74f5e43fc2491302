"""Running the probes: second tries, deaths, and telling a hang from slowness."""

import itertools

import bench
import kernels
import numpy as np
import pytest
from bench import Dies, probe

import lossprobe as lp
from lossprobe.checking.outcome import failures
from lossprobe.core.call import Call
from lossprobe.core.checks import Role
from lossprobe.core.layouts import Layout
from lossprobe.core.result import Status
from lossprobe.sequence.features import FEATURES

BASIC = probe(lp.topk.generate(), Role.BASIC)


def quick(x):
    return 0.001


def test_a_refused_probe_is_tried_without_that_feature_and_keeps_its_others():
    def planted(gating, k, renormalize):
        assert gating.is_contiguous()
        return kernels.topk(gating, k, False)

    call = Call(lp.topk.generate(distribution="ties", renormalize=True), Layout.SLICED)
    outcome = bench.screen("topk", planted).run(probe(call), "float32")
    assert (outcome.verdict, outcome.final.verdict) == ("refused", "wrong")
    assert [feature.cause for feature in outcome.final.dropped] == ["strides"]
    assert failures([outcome], strict=False)


def test_only_the_features_that_are_refused_are_dropped():
    kernel = kernels.refusing(lambda x, k, renormalize: not x.is_contiguous() or x.min() < 0)
    call = Call(lp.topk.Case([[-1, -1, -2, 3]], 2, True), Layout.SLICED)
    call = call.on(call.case.take([0, 0]))
    outcome = bench.screen("topk", kernel).run(probe(call), "float32")
    assert outcome.final.right and [each.cause for each in outcome.final.dropped] == ["strides", "negative-scores"]


def test_a_transducer_that_wants_a_frame_per_label_is_still_probed_on_long_targets():
    def planted(x, targets, frames, labels, blank):
        assert (frames >= labels).all()
        return kernels.rnnt(x, targets, frames, labels.clamp(max=64), blank)

    probes = bench.probes_of("rnnt", "short inputs")
    probes += [each for each in bench.all_probes("rnnt") if each.name in ("labels = 33", "labels = 65")]
    *_, short, long = bench.screen("rnnt", planted).run_all(probes, "float32")
    assert (short.final.verdict, long.final.verdict, long.final.sizes["labels"]) == ("match", "wrong", 65)


@pytest.mark.parametrize(("op", "axis"), [("topk", 0), ("topk", 1), ("ctc", 0), ("ctc", 1), ("ctc", 2)])
@pytest.mark.parametrize("limit", [64, 300])
def test_a_deadlock_above_any_size_fails_and_is_located(op, axis, limit):
    name = getattr(lp, op).generate().axes[axis]
    subject = bench.subject(op, getattr(kernels, op), lambda x: np.inf if x.shape[axis] > limit else 0.001)
    report = bench.report(subject, bench.probes_of(op, f"sizes: {name}"))
    (finding,) = report.findings
    assert (report.ok, finding.verdict, finding.cause, finding.case.sizes[name]) == (
        False,
        "crash",
        "size-threshold",
        limit + 1,
    )
    assert bench.first_sentence(report).startswith(f"FAILED: The kernel hangs at {limit + 1} ")
    assert subject.runner.deaths <= 25


@pytest.mark.parametrize("power", [1, 2])
def test_a_kernel_that_is_only_slow_is_not_accused_and_the_report_says_that_the_clock_fired(power):
    subject = bench.subject("topk", kernels.topk, lambda x: 0.01 + (x.size / 1000) ** power)
    report = bench.report(subject, bench.probes_of("topk", "sizes: rows", "model shapes"))
    assert not report.ok and not report.findings
    assert report.headline.startswith("LIMITED: The kernel ran out of time on")


@pytest.mark.parametrize(
    ("seconds", "hangs"),
    [(lambda x: x.size / 100, False), (lambda x: np.inf if len(x) > 2000 else x.size / 1e6, True)],
)
def test_a_batch_far_beyond_the_timed_sizes_is_told_slow_or_hung_by_timing_the_way_there(seconds, hangs):
    subject = bench.subject("topk", kernels.topk, seconds)
    report = bench.report(subject, bench.probes_of("topk"), [lp.topk.generate(2048, 256, 64)])
    assert not report.ok and bench.causes(report) == ["size-threshold"] * hangs


@pytest.mark.parametrize(("rows", "verdict"), [(8, "crash"), (8000, "inconclusive")])
def test_sigkill_is_lack_of_memory_only_on_a_large_case(rows, verdict):
    def kernel(*_):
        raise Dies(Status.KILLED)

    assert bench.screen("topk", kernel, seconds=quick).run(probe(lp.topk.generate(rows)), "float32").verdict == verdict


@pytest.mark.parametrize(
    ("status", "calls", "fails"),
    [
        (Status.DIED, {3}, True),
        (Status.TIMED_OUT, {3}, False),
        (Status.KILLED, {3}, False),
        (Status.TIMED_OUT, {3, 6}, True),
    ],
)
def test_an_ending_that_a_fresh_process_does_not_repeat(status, calls, fails):
    count = itertools.count()

    def kernel(*arguments):
        if not arguments[0].requires_grad and next(count) in calls:
            raise Dies(status)
        return kernels.topk(*arguments)

    outcomes = bench.screen("topk", kernel, seconds=quick).run_all([BASIC] * 8, "float32")
    assert bool(failures(outcomes, strict=False)) == fails and (fails or outcomes[3].stray)


def test_probes_like_those_that_killed_it_are_left_out_and_the_others_still_run():
    def planted(gating, k, renormalize):
        if renormalize:
            raise Dies
        return kernels.topk(gating[:, :100], k, renormalize)

    subject = bench.subject("topk", planted, quick)
    assert sorted(bench.causes(bench.report(subject))) == ["renormalization", "size-threshold"]
    assert subject.runner.deaths < 30


def test_no_experiment_builds_a_case_far_larger_than_the_failure():
    call = Call(lp.rnnt.generate(1, 8, 5, 1000))
    grown = [feature.without(call) for feature in FEATURES if feature.shows_in(call)]
    assert None in grown and all(each.case.values.size <= 2**23 for each in grown if each)
    again = [feature.without(each) for each in grown if each for feature in FEATURES]
    assert all(each.case.values.size <= 2**24 for each in again if each)


@pytest.mark.parametrize("then", [Status.KILLED, Status.TIMED_OUT])
def test_a_crash_stands_even_if_its_repeat_runs_out_of_memory_or_time(then):
    endings = iter([Status.DIED, then])

    def kernel(*_):
        raise Dies(next(endings))

    assert bench.screen("topk", kernel, seconds=quick).run(probe(lp.topk.generate(8000)), "float32").verdict == "crash"


def test_a_hang_on_a_hazard_does_not_shorten_the_wait_on_ordinary_input():
    def seconds(x):
        return np.inf if np.isinf(x).any() else 30 if len(x) == 9 else 0.001

    masked = lp.ctc.Case([[[-np.inf, 0]]], [[1]], [1], [1])
    probes = [probe(lp.ctc.generate(), Role.BASIC), probe(masked, Role.HAZARD), probe(lp.ctc.generate(2, 9, 5, 2))]
    outcomes = bench.screen("ctc", kernels.ctc, seconds=seconds).run_all(probes, "float32")
    assert [outcome.verdict for outcome in outcomes] == ["match", "crash", "match"]


def test_a_reduction_that_sets_in_at_some_size_is_wrong():
    def planted(x, *rest):
        return kernels.ctc(x, *rest) / (x.shape[1] if x.shape[1] > 32 else 1)

    (finding,) = bench.check("ctc", planted, bench.probes_of("ctc", "upstream gradient")).findings
    assert finding.summary == "The loss is right at 32 samples and wrong at 33."


def test_a_second_try_keeps_the_setting_that_the_kernel_needs():
    kernel = kernels.refusing(lambda x, k, renormalize: not renormalize or x.min() <= 0)
    outcomes = bench.screen("topk", kernel).run_all(bench.probes_of("topk", "negative scores"), "float32")
    assert all(outcome.final.right for outcome in outcomes) and len(outcomes[-1].final.dropped) == 2


def test_a_kernel_that_stops_working_has_crashed():
    count = itertools.count()
    report = bench.check("topk", kernels.refusing(lambda *_: next(count) > 40))
    assert report.headline.startswith("FAILED") and "now refuses even input that it answered before" in report.headline
