"""Whole checks, in a real child process. The steps have tests of their own."""

import os
import time

import kernels
import pytest
from bench import faults
from numpy_kernels import route

import lossprobe as lp


def test_a_segfault_above_a_size_is_located(light):
    (finding,) = faults(
        lp.check("topk", light(lambda x, *rest: os.abort() if len(x) > 32 else route(x, *rest)), quick=True)
    )
    assert (finding.verdict, finding.cause, len(finding.case.gating)) == ("crash", "size-threshold", 33)
    assert "SIGABRT" in finding.evidence[0]


@pytest.mark.whole
def test_a_real_deadlock_fails_whatever_diagnosis_can_afford(light, monkeypatch):
    monkeypatch.setattr("lossprobe.steps._CALLS", 3)
    planted = light(lambda x, *rest: time.sleep(600) if len(x) > 64 else route(x, *rest))
    report = lp.check("topk", planted, cases=[lp.topk.generate(65, 8, 2)], timeout=1)
    assert report.headline.startswith("FAILED: The kernel hangs") and report.findings[0].verdict == "crash"


@pytest.mark.whole
def test_a_crash_that_a_fresh_process_does_not_repeat_is_no_all_clear(light):
    calls = []

    def planted(*arguments):
        calls.append(None)
        return os.abort() if len(calls) > 50 else route(*arguments)

    (finding,) = faults(lp.check("topk", light(planted)))
    assert (finding.verdict, finding.cause) == ("crash", "non-deterministic")


@pytest.mark.whole
def test_state_kept_between_calls_is_seen_by_a_fresh_process(light):
    seen = {}
    report = lp.check("topk", light(lambda x, k, flag: seen.setdefault((x.shape, k, flag), route(x, k, flag))))
    assert [finding.cause for finding in faults(report)] == ["non-deterministic"]


@pytest.mark.parametrize(
    ("kernel", "checked", "words"),
    [
        (lambda a, b, c, d: a, False, "must take the arguments (gating, k, renormalize)"),
        (lambda gating: gating, False, "wrong under every usual signature"),
        (lambda *_: int("no"), False, "invalid literal"),
        ("os:nothing_here", False, "os has no nothing_here"),
        (lambda gating, *_: gating, True, "expected (weights, ids)"),
        (lambda *_: "text", True, "did not return tensors"),
    ],
)
def test_a_misbehaving_kernel_gets_a_clear_report(kernel, checked, words):
    report = lp.check("topk", kernel, cases=[], isolate=isinstance(kernel, str))
    assert not report.ok and report.checked == checked and words in str(report)
    assert len(report.findings) == checked


@pytest.mark.whole
def test_assert_correct_raises_with_the_report():
    assert lp.assert_correct("topk", kernels.topk, isolate=False).covered["sizes: k"].endswith("k = 65")
    with pytest.raises(AssertionError, match="renormalization"):
        lp.assert_correct("topk", lambda gating, k, _: kernels.topk(gating, k, True), cases=[], isolate=False)


def test_the_route_is_seen_through_a_wrapper_that_hides_its_graph():
    report = lp.check(
        "ctc",
        lambda x, *rest: kernels.ctc(x.detach(), *rest).numpy(),
        cases=[lp.ctc.generate()],
        supports={"gradient": False},
    )
    assert report.ok and "Forward only" in report.headline and set(report.probes.kernel) == {"native"}


@pytest.mark.whole
def test_torchaudio_is_right_on_every_ordinary_probe(needs):
    """torch's CTC loss gets the same from the manual's first example."""
    needs("rnnt", "torchaudio-cpu")
    report = lp.check("rnnt", "torchaudio-cpu")
    assert report.headline.startswith("OK") and not faults(report)
    assert report.covered["sizes: labels"].endswith("labels = 2,049")
