"""Planted faults of the kinds that real libraries have, each found by the general probes and named for what it is."""

import re

import bench
import kernels
import pytest
import torch

from benchmarks.zoo.rnnt_honest import forward_scan

RIGHT = {"ctc": kernels.ctc, "rnnt": forward_scan}


def with_log_zero(value, where):
    """Planted: CTC in which `value` is all that forbids a late start, an early end or a skip between equal labels."""

    def one(x, labels, blank):
        states = torch.full((2 * len(labels) + 1,), blank).index_put(
            (torch.arange(len(labels)) * 2 + 1,), labels.long()
        )
        forbidden = {place: value if place == where else -1e30 for place in ("start", "end", "skip")}
        places = torch.arange(len(states))
        skip = torch.where(states == states.roll(2), forbidden["skip"], 0).masked_fill(states == blank, -1e30)
        alpha = x[0, states] + torch.where(places < 2, 0, forbidden["start"])
        for frame in x[1:]:
            before = torch.nn.functional.pad(alpha, (2, 0), value=-1e30)
            alpha = torch.stack([alpha, before[1:-1], before[:-2] + skip]).logsumexp(0) + frame[states]
        return -(alpha + torch.where(places >= len(states) - 2, 0, forbidden["end"])).logsumexp(0)

    def planted(x, targets, frames, labels, blank):
        return torch.stack(
            [one(x[: frames[n], n].double(), targets[n, : labels[n]], blank) for n in range(len(frames))]
        )

    return planted


@pytest.mark.whole
@pytest.mark.parametrize("value", [-706.89, -1000.0, -1500.0])
@pytest.mark.parametrize("where", ["start", "end", "skip"])
def test_a_finite_log_zero_shows_on_large_scores(where, value):
    report = bench.quick("ctc", with_log_zero(value, where))
    (finding,) = [each for each in bench.faults(report) if each.cause != "infeasible"]
    assert (
        finding.cause == ("repeated-labels" if where == "skip" else "range")
        and "The failure begins where" in finding.summary
    )


def test_the_same_code_with_a_low_enough_log_zero_is_right():
    assert bench.quick("ctc", with_log_zero(-1e30, "start")).ok


@pytest.mark.parametrize(("op", "floor"), [("ctc", 50), ("ctc", 800), ("rnnt", 800)])
def test_a_fault_of_range_says_where_it_sets_in(op, floor):
    def planted(x, *rest):
        """Its input is clamped."""
        return RIGHT[op](x.log_softmax(-1).clamp(min=-floor - 0.75), *rest)

    (finding,) = bench.faults(bench.quick(op, planted))
    onset = float(re.search(r"scores reach about (\S+) in magnitude", finding.summary)[1])
    assert onset == pytest.approx(floor + 0.75, rel=0.1 if op == "ctc" else 0.6)


@pytest.mark.parametrize("op", ["ctc", "rnnt"])
@pytest.mark.parametrize("only_without_columns", [True, False])
def test_targets_of_width_0_are_told_from_empty_ones(op, only_without_columns):
    def planted(x, targets, frames, labels, blank):
        loss = RIGHT[op](x, targets, frames, labels, blank)
        return loss + (labels == 0) * (not (only_without_columns and targets.shape[1]))

    (finding,) = bench.faults(bench.quick(op, planted))
    assert finding.cause == "empty-target" and ("width 0" in finding.summary) == only_without_columns


def test_nan_that_leaks_from_the_padding_is_said_to():
    def planted(x, *rest):
        return forward_scan(x, *rest) + 0 * x.detach().nan_to_num(torch.nan, 0, 0).sum((1, 2, 3))

    (finding,) = bench.quick("rnnt", planted).findings
    assert finding.summary == "The loss is wrong with -inf or NaN in the padding, and right with zeros there."


@pytest.mark.parametrize(("dtype", "half"), [("bfloat16",) * 2, ("float16",) * 2, ("float32", "bfloat16")])
def test_a_rounded_logsumexp_is_named(dtype, half):
    def planted(gating, k, renormalize):
        scores, ids = gating.float().topk(k)
        total = gating.float().logsumexp(1, keepdim=True).to(getattr(torch, half))
        return scores.softmax(1) if renormalize else (scores - total).exp(), ids

    report = bench.quick("topk", planted, dtype=dtype)
    assert bench.causes(report) == ["low-precision"] and f"logsumexp rounded to {half}" in report.headline


def test_a_softmax_that_overflows_is_not_taken_for_that():
    assert "low-precision" not in bench.causes(
        bench.quick("topk", lambda x, *rest: kernels.no_maximum(x.float(), *rest), dtype="bfloat16")
    )
