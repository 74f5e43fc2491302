"""Measurements alone decide, and the clock has no say."""

import dataclasses
import hashlib
import sys
import warnings
from unittest import mock

import bench
import kernels
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lossprobe as lp
from lossprobe.checking.diagnose import Diagnosis
from lossprobe.checking.own_settings import at_own_settings
from lossprobe.core.checks import Reach, Role
from lossprobe.core.domain import Domain

PROBES = [each for each in bench.small_probes("topk") if each.group in ("basic", "ties", "range", "magnitudes")]
OWN = [lp.topk.Case(rows, 1) for rows in ([[-1e4, 100, 3, 2]], [[1, 2], [-np.inf, 0]], [[3e4, 1]], [[1, 2, 3]])]
PROBES = at_own_settings(PROBES, OWN, Domain(), Domain.at({"experts": 4}))  # as the check will make them
INPUTS = [each.make().case for each in PROBES] + OWN


def fingerprint(values):
    return hashlib.sha256(np.asarray(values, np.float32).tobytes()).digest()


def die():
    raise bench.Dies


MISDEEDS = {
    "ids": lambda weights, ids: (weights, ids - 100),
    "shape": lambda weights, ids: ids,
    "exit": lambda weights, ids: sys.exit(1),
    "death": lambda weights, ids: die(),
}


def as_a_hazard(experiments, trial):
    case = trial.call.case
    moved = dataclasses.replace(trial, call=trial.call.on(case.with_values(case.values + 1e5)))
    return Diagnosis(lp.Cause.RANGE, moved, "It is a hazard.", Reach.ALWAYS, shrinkable=False)


SABOTAGE = {
    "none": ("lossprobe.checking.explain._MOST_DIAGNOSES", 12),
    "no diagnoses": ("lossprobe.checking.explain._MOST_DIAGNOSES", 0),
    "no time": ("lossprobe.checking.experiments.BACKSTOP", -1),
    "it finds nothing": ("lossprobe.checking.record.explain", lambda *_: []),
    "it blames a hazard": ("lossprobe.checking.explain.diagnose", as_a_hazard),
    "it breaks": ("lossprobe.checking.explain.diagnose", lambda *_: 1 / 0),
    "shrinking breaks": ("lossprobe.checking.findings.minimise", lambda *_: 1 / 0),
}


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.dictionaries(st.integers(0, len(INPUTS) - 1), st.sampled_from(list(MISDEEDS)), max_size=2),
    st.sampled_from(list(SABOTAGE)),
    st.booleans(),
)
def test_a_report_is_ok_exactly_if_nothing_that_counts_failed_whatever_diagnosis_does(planted, sabotage, strict):
    misdeeds = {fingerprint(INPUTS[index].values): MISDEEDS[name] for index, name in planted.items()}

    def kernel(gating, *rest):
        return misdeeds.get(fingerprint(gating), lambda *outputs: outputs)(*kernels.topk(gating, *rest))

    with mock.patch(*SABOTAGE[sabotage]), warnings.catch_warnings(action="ignore"):
        report = bench.report(bench.subject("topk", kernel, lambda x: 0.001), PROBES, OWN, strict=strict)
    counts = [strict or index >= len(PROBES) or PROBES[index].role is not Role.HAZARD for index in planted]
    assert report.checked and report.ok == (not any(counts))
    assert report.headline.startswith("FAILED") == any(counts) and report.to_dict()["ok"] == report.ok


def test_a_fault_of_ours_in_diagnosis_is_announced_and_costs_only_the_cause(monkeypatch):
    monkeypatch.setattr(*SABOTAGE["it breaks"])
    with pytest.warns(UserWarning, match="broke down"):
        report = bench.check("topk", kernels.spoilt(lambda x, k, flag: flag))
    assert bench.causes(report) == ["unexplained"]


@pytest.mark.parametrize(
    "kernel", [kernels.no_maximum, kernels.spoilt(lambda x, *_: len(x) == 96), kernels.spoilt(lambda *_: True)]
)
def test_a_slower_kernel_on_a_busier_machine_gets_the_same_report(kernel, monkeypatch):
    def run(seconds):
        report = bench.check("topk", kernel, bench.probes_of("topk", "range", "sizes: rows")[:45], seconds=seconds)
        return str(report), report.probes.to_json(), [finding.case.values.tobytes() for finding in report.findings]

    quick, rng, clock = run(lambda x: 0.001), np.random.default_rng(0), [0.0]

    def erratic(x):
        clock[0] += (seconds := rng.choice([0.01, 0.5, 1.5]))
        return seconds

    monkeypatch.setattr("lossprobe.checking.experiments.time", mock.Mock(monotonic=lambda: clock[0]))
    assert run(erratic) == quick and "FAILED" in quick[0] and clock[0] > 20
