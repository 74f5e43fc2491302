"""Faults that need two conditions are caught, and both conditions are named."""

import itertools
from functools import partial

import bench
import kernels
import numpy as np
import pytest
import torch

import lossprobe as lp
from benchmarks.zoo.entry import attach, inside
from lossprobe.checking.rules import fit_rule
from lossprobe.checking.staging import stage
from lossprobe.core.covering import combinations_in, covering_of, levels_of
from lossprobe.core.domain import Domain
from lossprobe.core.layouts import VIEWS, Layout
from lossprobe.core.mixes import Mix
from lossprobe.operations import operation

OPS = "ctc", "rnnt", "topk"


def combined(op, keep=lambda sizes: True):
    """The basic probes, and the combinations whose sizes `keep` chooses."""
    return [each for each in bench.probes_of(op, "combinations") if not each.mix or keep(each.mix.sizes)]


def the_fault(op, kernel, keep=lambda sizes: True):
    report = bench.check(op, kernel, combined(op, keep))
    (finding,) = bench.faults(report)
    assert not report.ok
    return report, finding


@pytest.mark.parametrize("op", OPS)
def test_every_pair_that_can_be_made_and_every_triple_of_traits_is_in_the_design(op):
    checks = operation(op).checks
    mixer, rows = checks.mixer, covering_of(checks)
    met = set().union(*(combinations_in(levels_of(row, mixer)) for row in rows))
    shapes = [dict(zip(mixer.sizes, sizes)) for sizes in itertools.product(*mixer.sizes.values())]
    shapes = [each for each in shapes if checks.fit(each) == each and checks.work(each) <= mixer.most_work]
    usual = [[factor, *(each for each in factor.traits if not each.rare)] for factor in mixer.crossed]
    traits = [each for factor in mixer.crossed for each in factor.traits if not each.rare]
    for shape in shapes:
        assert combinations_in(list(shape.items())) <= met
        possible = [trait for trait in traits if trait.fits(shape)]
        assert set(map(frozenset, itertools.product(shape.items(), [*possible, *mixer.crossed]))) <= met
    for three in itertools.combinations(usual, 3):
        assert set(map(frozenset, itertools.product(*three))) <= met
    assert len(rows) < 200


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_mix_has_its_sizes_and_traits_and_is_no_hazard(op, seed):
    for probe in bench.all_probes(op, seed):
        if probe.mix and operation(op).checks.work(probe.mix.sizes) < 100_000:
            call = probe.make()
            assert call.case.sizes == probe.mix.sizes and not call.risky, probe.name
            assert all(trait.shows_in(call) for trait in probe.mix.traits if trait.shows_in), probe.name


def test_a_pattern_reaches_every_position():
    (clustered,) = [each for each in operation("topk").checks.mixer.crossed[-1].traits if "side" in each.words]
    case = operation("topk").checks.mixer.make(Mix({"rows": 64, "k": 4, "experts": 64}, (clustered,))).case
    winners = np.sort(lp.reference(case).ids)
    assert set(winners.ravel()) == set(range(64)) and np.median(np.ptp(winners, axis=1)) <= 4


@pytest.mark.parametrize("layout", [Layout.OFFSET, Layout.SHIFTED, Layout.TRIMMED])
def test_a_view_has_an_offset_and_keeps_values_and_gradient(layout):
    x = torch.randn(3, 4, 8, requires_grad=True)
    view = VIEWS[layout][1](x)
    assert view.storage_offset() and torch.equal(view, x) and view.is_contiguous() == (layout is Layout.SHIFTED)
    assert torch.equal(torch.autograd.grad((view * x.detach()).sum(), x)[0], x)


def with_gradient_changed(change, x, targets, frames, labels, blank):
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        loss = kernels.ctc(leaf, targets, frames, labels, blank)
        (grad,) = torch.autograd.grad(loss.sum(), leaf)
    grad = change(grad, targets, frames, labels)
    return attach(x, loss.detach(), lambda upstream: grad * upstream[:, None])


def late_labels_get_none(grad, targets, frames, labels):  # planted
    for sample in range(len(targets) if grad.shape[2] > 256 else 0):
        grad[:, sample, targets[sample, 256 : labels[sample]].long()] = 0
    return grad


def waves_keep_their_padding(grad, targets, frames, labels):  # planted
    for sample in range(32, len(frames)):
        grad[:, sample] = torch.where(inside(frames, len(grad))[sample, :, None], grad[:, sample], grad[:, sample - 32])
    return grad


def test_two_sizes(tmp_path):
    kernel = partial(with_gradient_changed, late_labels_get_none)
    report, finding = the_fault("ctc", kernel, lambda sizes: sizes["labels"] == 260 and sizes["frames"] < 300)
    assert (
        bench.first_sentence(report) == "FAILED: The gradient is wrong only with over 256 classes and over 256 labels"
    )
    assert finding.cause == "size-threshold"
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, finding, kernel, tmp_path)
    bench.run_script(report, finding, kernels.ctc, tmp_path)


def test_a_size_and_a_feature(tmp_path):
    kernel = partial(with_gradient_changed, waves_keep_their_padding)
    report, finding = the_fault("ctc", kernel, lambda sizes: sizes["batch"] == 37 and sizes["frames"] < 100)
    assert finding.summary.startswith("The gradient is wrong only with over 32 samples and samples of unequal length.")
    assert finding.cause == "padding" and finding.case.batch_size == 33
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, finding, kernel, tmp_path)
    bench.run_script(report, finding, kernels.ctc, tmp_path)


def test_the_users_own_batch_gets_both_conditions_too():
    batch = lp.ctc.generate(48, 30, 12, 5, "peaked:6", ragged=True)
    kernel = partial(with_gradient_changed, waves_keep_their_padding)
    report = bench.report(bench.subject("ctc", kernel), bench.probes_of("ctc"), [batch])
    assert "only with over 32 samples and samples of unequal length" in report.headline


def routed_among(usable, x, k, renormalize):
    weights, ids = x.softmax(1)[:, : max(usable, k)].topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def first_power_of_two(x, k, renormalize):  # planted
    rows, experts = x.shape
    return routed_among(2 ** (experts.bit_length() - 1) if rows > 1024 else experts, x, k, renormalize)


def rounds_addresses_down(x, k, renormalize):  # planted
    rows, experts = x.shape
    if experts % 4 == 0 and x.stride(1) == 1:
        starts = (x.storage_offset() + torch.arange(rows) * x.stride(0)) // 4 * 4
        memory = x.as_strided((x.untyped_storage().nbytes() // 4,), (1,), 0)
        x = memory[starts[:, None] + torch.arange(experts)]
    return kernels.topk(x, k, renormalize)


def small_workspace(x, k, renormalize):  # planted
    return routed_among(x.shape[1] - (x.numel() > 2**15), x, k, renormalize)


def middle_path(x, k, renormalize):  # planted
    return kernels.topk(x, k, renormalize and not 32 < x.shape[1] <= 64)


def decoding_path(x, k, renormalize):  # planted
    return routed_among(256 if len(x) <= 16 else x.shape[1], x, k, renormalize)


@pytest.mark.parametrize(
    ("kernel", "cause", "words"),
    [
        (first_power_of_two, "size-threshold", ["only with over 1,024 rows and a number of experts that is no power"]),
        (rounds_addresses_down, "strides", ["only with a number of experts that is a multiple of 4 and a ", "view"]),
        (small_workspace, "size-threshold", ["these sizes together", "passes 2**15 elements"]),
        (middle_path, "renormalization", ["only with 33 to 64 experts and renormalize=True"]),
        (decoding_path, "size-threshold", ["only with over 256 experts and at most 16 rows"]),
    ],
)
def test_a_routers_two_conditions(kernel, cause, words):
    _, finding = the_fault("topk", kernel, lambda sizes: sizes["rows"] * sizes["experts"] < 200_000)
    assert finding.cause == cause and all(each in finding.summary for each in words), finding.summary


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda n: n > 32, "over 32 experts"),
        (lambda n: n > 32 and n % 32, "over 32 experts (no multiple of 32)"),
        (lambda n: n % 2, "a number of experts that is odd"),
        (lambda n: n % 16 == 1, "a number of experts that is one more than a multiple of 16"),
        (lambda n: n == 40, "40 experts"),
        (lambda n: n in (7, 20, 77), "None"),
    ],
)
def test_the_shortest_rule_is_found_or_none(fails, words):
    wrong = set(filter(fails, range(2, 130)))
    assert str(fit_rule("experts", set(range(2, 130)) - wrong, wrong)) == words


def test_the_report_counts_only_combinations_that_got_a_verdict():
    def contiguous_only(x, *rest):
        if not x.is_contiguous():
            raise ValueError("not contiguous")
        return kernels.topk(x, *rest)

    probes = combined("topk", lambda sizes: sizes["rows"] < 100)
    whole, fussy = (bench.check("topk", kernel, probes).covered for kernel in (kernels.topk, contiguous_only))
    counts = [np.array(each["pairs and triples"].replace(",", "").split()[0:3:2], int) for each in (whole, fussy)]
    assert counts[0][0] == counts[0][1] > counts[1][0]
    assert "transposed" in whole["their traits"] and "transposed" not in fussy["their traits"]
    assert "37 rows with 2,050 experts" in whole["largest at once"]


def test_cheap_and_telling_probes_come_first():
    names = [each.name for each in bench.all_probes("ctc")]
    assert names.index("labels = 257") < names.index("labels = 256") < names.index("labels = 2,049")
    assert "labels = 2,048" not in names


def test_an_experiment_is_made_once():
    calls = []
    experiments = bench.ledger(
        "topk", lambda *given: calls.append(given[0].requires_grad) or kernels.topk(*given)
    ).experiments("float32", 9)
    assert all(experiments.run(experiments.plain(seed=seed)).right for seed in (0, 1, 0, 1))
    assert calls == [False, True] * 2  # for each of two inputs: as it is, and for its gradient


def shared_workspace():
    kept = {}

    def planted(x, *rest):
        loss = with_gradient_changed(lambda grad, *_: kept.update({x.shape: grad}) or grad, x, *rest)
        return attach(x, loss.detach(), lambda upstream: kept[x.shape] * upstream[:, None])

    return planted


def stale_padding():
    kept = {}

    def planted(grad, targets, frames, labels):
        live = inside(frames, len(grad)).T[..., None]
        kept[grad.shape] = torch.where(live, grad, kept.get(grad.shape, grad))
        return kept[grad.shape]

    return partial(with_gradient_changed, planted)


def other_path_in_validation():
    return lambda x, *rest: kernels.ctc(x, *rest) * (1 if x.requires_grad else 2)  # planted


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (shared_workspace, "between the forward and the backward pass"),
        (stale_padding, ""),
        (other_path_in_validation, "only with an input that needs no gradient"),
    ],
)
def test_what_a_training_loop_does_around_a_call(make, words, tmp_path):
    report = bench.check("ctc", make(), bench.probes_of("ctc", "in a training loop"))
    assert not report.ok and words in report.findings[0].summary
    if words:
        with pytest.raises(AssertionError, match="observed"):
            bench.run_script(report, report.findings[0], make(), tmp_path)
    bench.run_script(report, report.findings[0], kernels.ctc, tmp_path)


def test_a_placeholder_for_an_unwanted_gradient_and_a_reused_output_are_no_faults():
    buffers = {}

    def honest(x, *rest):
        leaf = x.detach().requires_grad_()
        loss = kernels.ctc(leaf, *rest)
        grad = torch.autograd.grad(loss.sum(), leaf)[0] if x.requires_grad else torch.zeros(0)
        return buffers.setdefault(loss.shape, torch.empty(loss.shape)).copy_(loss.detach()), grad

    assert bench.check("ctc", honest, bench.probes_of("ctc", "in a training loop")).headline.startswith("OK")


def test_conditions_are_found_inside_a_declared_domain():
    subject = bench.subject("topk", kernels.spoilt(lambda x, k, renormalize: renormalize and len(x) > 32))
    report = bench.report(subject, combined("topk", lambda sizes: sizes["rows"] == 37), supports={"experts": 8})
    assert "only with over 32 rows and renormalize=True" in report.headline


def test_a_stored_gradient_that_is_scaled_in_place_fails(tmp_path):
    def planted(x, *rest):
        kept = []
        loss = with_gradient_changed(lambda grad, *_: kept.append(grad) or grad, x, *rest)
        return attach(x, loss.detach(), lambda upstream: kept[0].mul_(upstream[:, None]))

    report = bench.check("ctc", planted, bench.probes_of("ctc", "a second backward pass"))
    (finding,) = report.findings
    assert not (report.ok or finding.hazard) and "wrong with a second backward pass" in finding.summary
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, finding, planted, tmp_path)
    bench.run_script(report, finding, kernels.ctc, tmp_path)


def test_a_built_in_kernel_is_seen_to_run_without_a_gradient_too():
    report = bench.check("ctc", "torch-cpu", bench.probes_of("ctc", "in a training loop"))
    assert report.covered["in a training loop"] == "6 match; torch's native kernel"


@pytest.mark.parametrize(
    ("op", "setting", "value", "words"),
    [("ctc", "blank", 0, "blank"), ("rnnt", "blank", 0, "blank"), ("topk", "renormalize", False, "renormalize")],
)
def test_a_probe_is_not_named_for_a_setting_that_the_kernel_overrules(op, setting, value, words):
    named = [probe for probe in bench.small_probes(op) if probe.mix and words in probe.name]
    assert named
    for probe in named:
        staged = stage(bench.subject(op, getattr(kernels, op)), probe, "float32", Domain.at({setting: value}))
        assert staged.call.case.settings[setting] == value and words not in staged.probe.name
