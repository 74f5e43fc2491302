"""Which inputs a check runs: the quick set, their order, and what the covering array promises."""

import itertools

import bench
import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from lossprobe import cli
from lossprobe.checking.covering import covering
from lossprobe.core.supports import Supports
from lossprobe.operations import checks_of, operation

STANDARD = {"ctc": "torch-cpu", "rnnt": "torchaudio-cpu", "topk": "torch-cpu", "cross_entropy": "torch-cpu"}


@pytest.mark.parametrize("op", STANDARD)
def test_a_quick_check_is_a_whole_verdict_on_a_fixed_set_of_small_probes(op):
    report, again = (lp.check(op, STANDARD[op], quick=True) for _ in range(2))
    assert report.ok and report.checked and "quick" in bench.first_sentence(report)
    assert 40 < len(report.probes) <= 60 and report.probes.equals(again.probes)
    assert any("without `quick`" in gap for gap in report.not_covered)


@pytest.mark.parametrize("supports", [None, "DeepSeek-V3", {"scoring": ["softmax", "sigmoid"], "bias": [False, True]}])
def test_a_quick_check_stays_small(supports):
    shapes = []

    def router(gating, *rest, **variants):
        shapes.append(gating.shape)
        return lp.topk.kernels.torch_topk(gating, *rest, **variants)

    report = bench.quick("topk", router, supports=supports)
    assert report.ok and len(report.probes) <= 60 and (np.max(shapes, 0) <= (257, 1025)).all()


def test_the_command_takes_quick(capsys):
    assert cli.main(["check", "topk", "torch-cpu", "--quick"]) == 0
    assert "quick check" in capsys.readouterr().out


def test_a_slow_kernel_shows_its_fault_before_its_time_is_up(monkeypatch):
    now = [0.0]

    def planted(gating, k, renormalize):  # it takes a second, and is blind past 32 experts
        now[0] += 1
        return kernels.topk(gating[:, : max(32, k)], k, renormalize)

    monkeypatch.setattr("lossprobe.core.clock.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    assert lp.check("topk", planted, seconds=45, isolate=False).headline.startswith("FAILED") and now[0] <= 46


@pytest.mark.parametrize("op", STANDARD)
def test_every_size_meets_every_usual_trait_and_so_does_every_triple_of_those(op):
    checks = checks_of(operation(op))
    rows = covering(checks)
    usual = [[trait for trait in traits if trait not in checks.rare] for traits in checks.crossed]
    for trait, (axis, sizes) in itertools.product(itertools.chain(*usual), checks.bands.items()):
        met = {row.sizes[axis] for row in rows if trait in row}
        assert met >= set(sizes) - {1}, (trait.present, axis)
    for three in itertools.chain.from_iterable(itertools.product(*each) for each in itertools.combinations(usual, 3)):
        assert any(all(trait in row for trait in three) for row in rows)
    assert len(rows) < 200


@pytest.mark.parametrize("op", STANDARD)
def test_a_recipe_gives_its_sizes_and_traits_and_no_hazard(op):
    checks = checks_of(operation(op))
    for seed, row in enumerate(row for row in covering(checks) if checks.work(row.sizes) < 20_000):
        call = checks.make(type(row)(row.sizes, row.traits, row.settings, seed), Supports())
        assert call.case.sizes == row.sizes and not call.risky, str(row)
        assert all(trait.shows(call) for trait in row.traits if trait.remove and not trait.amount), str(row)


def test_a_refused_form_hides_no_fault():
    def planted(gating, k, renormalize):
        assert gating.is_contiguous()
        return kernels.topk(gating, k, False)

    report = bench.quick("topk", planted)
    assert bench.causes(report) == ["renormalization"] and "It refuses input that is not contiguous" in str(report)


def test_a_placeholder_for_an_unwanted_gradient_and_a_reused_output_are_no_faults():
    buffers = {}

    def honest(x, *rest):
        if not x.requires_grad:
            return kernels.ctc(x, *rest), torch.zeros(0)
        loss = kernels.ctc(leaf := x.detach().requires_grad_(), *rest)
        (grad,) = torch.autograd.grad(loss.sum(), leaf)
        return buffers.setdefault(loss.shape, torch.empty(loss.shape)).copy_(loss.detach()), grad

    assert bench.quick("ctc", honest).ok


def test_a_built_in_kernel_is_seen_to_run_without_a_gradient_too():
    probes = bench.quick("ctc", "torch-cpu").probes.query("group == 'after another batch, or under no_grad'")
    assert set(zip(probes.verdict, probes.kernel)) == {("match", "native")}
