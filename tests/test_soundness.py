"""Measurements alone decide the verdict, and the clock has no say in the report."""

import sys
import warnings
from unittest import mock

import bench
import kernels
import numpy as np
import pytest


def die():
    raise bench.Dies


MISDEEDS = {
    "none": lambda weights, ids: (weights, ids),
    "ids": lambda weights, ids: (weights, ids - 100),
    "shape": lambda weights, ids: ids,
    "exit": lambda weights, ids: sys.exit(1),
    "death": lambda weights, ids: die(),
}
SABOTAGE = {
    "no faults are looked for": ("lossprobe.steps._MOST_FAULTS", 0),
    "no time": ("lossprobe.checking.experiments.BACKSTOP", -1),
    "minimising breaks": ("lossprobe.checking.faults.minimise", lambda *_: 1 / 0),
    "shrinking breaks": ("lossprobe.checking.faults.shrink_case", lambda *_: 1 / 0),
}


@pytest.mark.parametrize("sabotage", SABOTAGE)
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_a_report_is_ok_exactly_if_nothing_failed_whatever_the_search_for_causes_does(misdeed, sabotage):
    def kernel(gating, *rest):
        return MISDEEDS[misdeed if gating.min() < -100 else "none"](*kernels.topk(gating, *rest))

    with mock.patch(*SABOTAGE[sabotage]), warnings.catch_warnings(action="ignore"):
        report = bench.simulated("topk", kernel, supports={"experts": 8, "k": 2, "rows": 4})
    assert report.checked and report.ok == report.to_dict()["ok"] == (misdeed == "none") == (not report.findings)


def test_a_fault_of_ours_in_the_search_is_announced_and_costs_only_the_cause(monkeypatch):
    monkeypatch.setattr(*SABOTAGE["minimising breaks"])
    with pytest.warns(UserWarning, match="broke down"):
        report = bench.quick("topk", kernels.spoilt(lambda x, k, flag: flag))
    assert bench.causes(report) == ["unexplained"]


def test_the_backstop_is_reported_and_leaves_the_failure(monkeypatch):
    monkeypatch.setattr(*SABOTAGE["no time"])
    report = bench.quick("topk", kernels.spoilt(lambda x, k, flag: flag))
    assert bench.causes(report) == ["unexplained"] and "The search for causes ran out of time" in str(report)


@pytest.mark.whole
@pytest.mark.parametrize("kernel", [kernels.no_maximum, kernels.spoilt(lambda x, *_: len(x) > 96)])
def test_a_slower_kernel_on_a_busier_machine_gets_the_same_report(kernel, monkeypatch):
    def run(takes):
        report = bench.simulated("topk", kernel, takes)
        return str(report), report.probes.to_json(), [finding.case.values.tobytes() for finding in report.findings]

    quick, rng, clock = run(lambda x: 0.001), np.random.default_rng(0), [0.0]

    def erratic(x):
        clock[0] += (seconds := rng.choice([0.01, 0.5, 1.5]))
        return seconds

    monkeypatch.setattr("lossprobe.checking.experiments.time", mock.Mock(monotonic=lambda: clock[0]))
    assert run(erratic) == quick and "FAILED" in quick[0] and clock[0] > 20
