"""A check that is cut short says so and is never ok, and a recheck sees half a fix."""

import json
import os
import signal
import subprocess
import sys
import time

import bench
import kernels
import pytest
from numpy_kernels import route

import lossprobe as lp
from lossprobe import cli


def interrupted_at(call, kernel):
    calls = []

    def counting(*given):
        if not given[0].requires_grad:  # a router's call for the gradient is part of the one before
            calls.append(1)
        if len(calls) == call:
            raise KeyboardInterrupt
        return kernel(*given)

    return counting


def ignores_the_flag(x, k, renormalize):  # planted
    return kernels.topk(x, k, False)


def first_sentence(report):
    return report.headline.split(". ")[0]


@pytest.mark.parametrize("call", [1, 5, 20])
def test_an_interrupted_check_that_found_nothing_is_not_ok(call, tmp_path):
    report = lp.check("topk", interrupted_at(call, kernels.topk), isolate=False)
    assert not (report.ok or report.checked or report.findings)
    assert first_sentence(report).startswith("NOT CHECKED: This check is partial, as it was interrupted after")
    assert (report.probes.verdict == "not-run").sum() > 200 or call == 1
    assert "partial" in (report.save(tmp_path) / "report.html").read_text()


def test_a_failure_from_before_the_interrupt_stands(tmp_path):
    report = lp.check("topk", interrupted_at(60, ignores_the_flag), isolate=False)
    assert report.checked and not report.ok and first_sentence(report).startswith("FAILED (a partial check")
    assert "stopped before the cause was found" in report.findings[0].summary
    assert list(report.save(tmp_path).glob("repro_*.py"))


def test_an_interrupt_at_any_call_keeps_a_failure_on_the_users_batch():
    batch, seen = lp.topk.generate(renormalize=False), []

    def wrong_on_it(x, k, renormalize):  # planted
        is_it = x.shape[1] == 64 and len(x) == 8
        if not x.requires_grad:
            seen.append(is_it)
        return kernels.topk(x * (1 + is_it), k, renormalize)

    assert not lp.check("topk", wrong_on_it, cases=batch, isolate=False).ok
    first = seen.index(True) + 1
    for call in (first - 1, first, first + 1, first + 2, first + 20):
        report = lp.check("topk", interrupted_at(call, wrong_on_it), cases=batch, isolate=False)
        assert not report.ok and "partial" in first_sentence(report) and report.checked == (call > first)


def test_ctrl_c_still_ends_a_test_run():
    with pytest.raises(KeyboardInterrupt):
        lp.assert_correct("topk", interrupted_at(9, kernels.topk), isolate=False)


def test_seconds_ends_a_call_that_is_under_way(light):
    def slow(x, *rest):
        time.sleep(600 * (len(x) == 3))
        return route(x, *rest)

    report = lp.check("topk", light(slow), seconds=4, timeout=600)
    assert not report.checked and "partial, as its time was up" in first_sentence(report)


def test_seconds_holds_during_start_up_and_is_validated(capsys):
    assert cli.main(["check", "topk", "torch-cpu", "--seconds", "0.001", "--json"]) == 2
    assert "partial" in json.loads(capsys.readouterr().out)["headline"]
    for bad in (0, -1, "5", float("nan")):
        with pytest.raises(ValueError, match="seconds must be a positive number"):
            lp.check("topk", kernels.topk, seconds=bad)


def test_time_is_kept_for_the_cause(monkeypatch):
    now = [0.0]

    def slow(*given):
        now[0] += 1
        return ignores_the_flag(*given)

    monkeypatch.setattr("lossprobe.core.clock.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    report = lp.check("topk", slow, seconds=200, isolate=False)
    assert report.findings[0].cause == "renormalization" and "partial" in first_sentence(report) and now[0] <= 200


@pytest.mark.whole
def test_a_failure_shows_at_once_and_ctrl_c_gives_the_report(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\n"
        "def route(x, k, renormalize):\n"
        "    time.sleep(600 * (len(x) > 300))\n"
        "    return x.softmax(1).topk(k)  # planted: the flag is ignored\n"
    )
    command = subprocess.Popen(
        [sys.executable, "-m", "lossprobe", "check", "topk", f"{tmp_path}/slow.py:route"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"LOSSPROBE_PROGRESS": "1"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any(line.startswith('lossprobe: wrong on "') for line in command.stderr)
    command.send_signal(signal.SIGINT)
    assert command.communicate()[0].startswith("FAILED (a partial check, as it was interrupted")
    assert command.returncode == 1


def wrong_beyond(experts):
    return lambda x, k, renormalize: kernels.topk(x * (1 + (x.shape[1] > experts)), k, renormalize)  # planted


@pytest.mark.whole
def test_a_recheck_runs_all_that_failed_and_sees_half_a_fix():
    report = lp.check("topk", wrong_beyond(256), isolate=False, supports={"rows": range(1, 40), "k": [1, 2]})
    failed = report.probes.query("verdict == 'wrong'").probe
    half, whole = report.recheck(wrong_beyond(512)), report.recheck(kernels.topk)
    assert lp.run(report.findings[0].case, wrong_beyond(512), isolate=False).right
    assert not half.ok and half.findings[0].case.experts == 513
    assert whole.ok and "that it failed on before" in first_sentence(whole)
    assert set(failed) <= set(whole.probes.probe) and len(whole.probes) == len(failed) + 4
    assert not half.recheck(wrong_beyond(1024)).ok


@pytest.mark.whole
def test_a_recheck_keeps_the_users_batch_and_repeats_a_check_that_found_nothing():
    report = lp.check("topk", wrong_beyond(32), cases=lp.topk.generate(), isolate=False)
    assert not report.recheck(wrong_beyond(48)).ok and report.recheck(kernels.topk).ok
    partial = lp.check("topk", interrupted_at(9, kernels.topk), isolate=False, supports={"rows": 2, "k": 2})
    assert not partial.recheck(wrong_beyond(512)).ok


def test_the_recheck_of_a_partial_check_is_a_whole_one():
    two_faults = lambda x, k, flag: wrong_beyond(512)(x, k, False)  # noqa: E731
    report = lp.check("topk", interrupted_at(60, two_faults), isolate=False, supports={"rows": 2, "k": 2})
    assert report.checked and not report.recheck(wrong_beyond(512)).ok


def test_a_recheck_says_how_many_it_now_refuses():
    report = lp.check("topk", wrong_beyond(2048), isolate=False, supports={"rows": 2, "k": 2})
    again = report.recheck(kernels.refusing(lambda x, *_: x.shape[1] > 2048))
    assert again.headline.startswith("LIMITED") and "fails on 0, and gives no answer on" in str(again)


@pytest.mark.whole
@pytest.mark.parametrize("call", range(30, 200, 17))
def test_a_search_that_is_cut_short_claims_nothing_false(call):
    kernel = kernels.refusing(lambda x, *_: len(x) > 100, wrong_beyond(128))
    report = bench.quick("topk", interrupted_at(call, kernel))
    assert not report.ok and "right again" not in report.headline and "only with" not in report.headline
    assert "more than" not in report.headline or "more than 100 rows" in report.headline
