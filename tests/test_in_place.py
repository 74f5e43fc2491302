"""A kernel that runs in the caller's process, where a crash cannot be cleared by a restart."""

import bench
import pytest

import lossprobe as lp
from lossprobe.topk.kernels import torch_topk


def sticky(calls, from_rows):
    """A stand-in for a GPU on which every call fails after an illegal access. `calls` gets those that failed."""

    def planted(gating, k, renormalize):
        if calls or len(gating) >= from_rows:
            calls.append(len(gating))
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return torch_topk(gating, k, renormalize)

    return planted


@pytest.mark.parametrize("from_rows", [1, 30])
def test_a_check_stops_at_the_first_dead_device(from_rows):
    report = bench.quick("topk", sticky(calls := [], from_rows))
    assert report.verdict == "FAILED" and "until Python is restarted" in report.headline
    assert len(calls) == 1 == (report.probes.verdict == "crash").sum() and "cause was not found" not in str(report)


def test_a_sweep_does_not_blame_the_later_cases():
    table = lp.compare([lp.topk.generate(rows) for rows in (2, 40, 3)], sticky([], 30), isolate=False)
    assert list(table.verdict) == ["match", "crash", "not-run"] and "restart Python" in table.detail[2]


def test_a_dead_device_is_not_held_against_the_next_kernel(monkeypatch):
    monkeypatch.setattr("lossprobe.running.errors.settle", lambda _: sticky([1], 0)([], 1, False))
    report = bench.quick("topk", torch_topk)
    assert report.verdict == "NOT CHECKED" and "restart Python" in report.headline
