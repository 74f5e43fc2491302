"""The probe of over 2**31 elements, with that limit lowered so that it fits anywhere. test_gpu.py runs the real one."""

import bench
import kernels
import pytest
import torch

import lossprobe as lp
from lossprobe.checking import caller, huge
from lossprobe.core.arrays import TooLarge

LIMIT = 2**24


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(huge, "OVERFLOW", LIMIT)


def check(op, kernel, **arguments):
    return bench.simulated(op, kernel, cases=[], huge=True, **arguments)


def torchaudio_rnnt(*arguments):
    return pytest.importorskip("torchaudio").functional.rnnt_loss(*arguments, reduction="none")


HONEST = {"ctc": kernels.ctc, "rnnt": torchaudio_rnnt, "topk": kernels.topk}


def wrapping(op):
    """Planted: offsets into the input wrap around at the limit."""

    def planted(x, *rest):
        flat = x.flatten()
        return HONEST[op](torch.cat([flat[:LIMIT], flat[: max(len(flat) - LIMIT, 0)]]).view(x.shape), *rest)

    return planted


@pytest.mark.whole
@pytest.mark.parametrize("op", HONEST)
def test_an_offset_that_wraps_is_found_and_reproduced(op):
    honest = check(op, HONEST[op])
    assert honest.headline.startswith("OK") and honest.probes.verdict.iloc[-1] == "match"
    report = check(op, wrapping(op))
    assert bench.causes(report) == ["size-threshold"] and "32-bit offset" in report.headline
    bench.run_script(report, report.findings[0], HONEST[op])
    with pytest.raises(AssertionError):
        bench.run_script(report, report.findings[0], wrapping(op))


@pytest.mark.parametrize("row", [0, 20_000, -1])
def test_one_wrong_element_shows_in_any_copy(row):
    def planted(gating, *rest):
        weights, ids = kernels.topk(gating, *rest)
        if gating.numel() > LIMIT:
            weights[row, 0] *= 1.01
        return weights, ids

    assert not check("topk", planted).ok


def test_a_harmless_difference_hides_no_wrong_copy():
    def planted(gating, *rest):
        weights, ids = kernels.topk(gating, *rest)
        if gating.numel() > LIMIT:
            weights[20_000], ids[20_000] = weights[20_000].flip(0), ids[20_000].flip(0)
            weights[-1] *= 1.01
        return weights, ids

    assert not check("topk", planted).ok


def test_outputs_for_only_one_copy_are_wrong():
    report = check("topk", lambda gating, *rest: kernels.topk(gating[:16385], *rest))
    assert report.headline.startswith("FAILED: The output has the wrong shape")


def test_a_harmless_write_to_the_input_is_not_accused():
    report = check("ctc", lambda x, *rest: kernels.ctc(x.clamp_(min=-1e4), *rest))
    assert report.headline.startswith("LIMITED") and not report.findings


def test_a_crash_at_another_size_is_not_blamed_on_an_offset(monkeypatch):
    monkeypatch.setattr(huge, "OVERFLOW", 2 * LIMIT)

    def planted(gating, *rest):
        if len(gating) > 40_000:
            raise bench.Dies
        return kernels.topk(gating, *rest)

    headline = check("topk", planted).headline
    assert headline.startswith("FAILED: The kernel crashes on an input of 12,632,835") and "offset" not in headline


@pytest.mark.parametrize("reduce", [torch.mean, lambda loss: loss / len(loss)])
def test_a_reduced_loss_is_not_accused_and_the_headline_says_what_was_left_open(reduce):
    report = check("ctc", lambda *given: reduce(kernels.ctc(*given)))
    assert report.headline.startswith('LIMITED: The kernel could not be judged on the input "huge')


def test_lack_of_memory_or_time_is_stated(monkeypatch):
    report = check("topk", kernels.topk, takes=lambda scores: 100 if scores.size > 10**6 else 0.001)
    assert report.headline.startswith("LIMITED: The kernel ran out of time")

    def no_room(needed, job):
        if "copies" in job:
            raise TooLarge(f"{job} would not fit")

    monkeypatch.setattr(caller, "require_memory", no_room)
    assert check("topk", kernels.topk).headline.startswith("LIMITED: The kernel could not be judged")


def test_check_runs_it_only_on_request():
    asked, plain = (lp.check("topk", kernels.topk, cases=[], huge=wanted) for wanted in (True, False))
    assert asked.probes.verdict.tolist() == [*plain.probes.verdict, "match"]
    assert "--huge" in plain.details and "--huge" not in asked.details
