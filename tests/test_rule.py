"""`ok` means that every valid input in the declared domain got an answer, and that every answer was right.

Every kernel here that is wrong or limited has been planted so.
"""

import re
import subprocess
import sys
import time

import pytest
import torch
import torchaudio
from kernels import Backward, ctc, refusing, scale_gradient, topk

import lossprobe as lp

pytestmark = pytest.mark.whole
SMALL = {"batch": range(1, 9), "classes": range(2, 130), "labels": range(9), "frames": range(1, 41)}
FEW_ROWS = {"rows": range(1, 70), "experts": range(1, 70)}


def without(supports, name):
    return {key: values for key, values in supports.items() if key != name}


def verdict(report):
    """The start of the headline, which `ok` and `checked` must agree with."""
    word = report.headline.partition(":")[0]
    assert report.ok == (word == "OK") and report.checked == (word != "NOT CHECKED")
    return word


def causes(report):
    return [each.cause for each in report.findings if each.verdict != "convention" and not each.hazard]


def supports_line(report):
    (line,) = re.findall(r"supports=(\{.*?\})", str(report))
    return eval(line)


def readings(report, kernel):
    """The kernel behind each `lp.adapt` line of the report."""
    lines = re.findall(r"lp\.adapt\((?:[^()]|\([^()]*\))*\)", str(report))
    return [eval(line, {"lp": lp, "kernel": kernel}) for line in lines]


def rnnt(x, *rest, **options):
    return torchaudio.functional.rnnt_loss(x, *rest, reduction="none", **options)


def one_tile(gating, k, renormalize):
    if len(gating) > 32:
        gating = gating.view(32, gating.shape[1])
    return topk(gating, k, renormalize)


def table_of_sizes(gating, k, renormalize):
    assert {64: "small", 128: "medium", 256: "large"}[gating.shape[1]]
    return topk(gating, k, renormalize)


def stacks_its_samples(x, targets, frames, labels, blank):
    torch.stack([x[:count, sample] for sample, count in enumerate(frames.tolist())])
    return ctc(x, targets, frames, labels, blank)


def short_backward(x, *rest):
    return ctc(Backward.apply(x, lambda grad: grad[:32]), *rest)


def in_place_after_softmax(gating, k, renormalize):
    weights, ids = (probabilities := gating.softmax(1)).topk(k)
    probabilities.zero_()
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def no_graph_above_32_frames(x, *rest):
    return ctc(x.detach() if len(x) > 32 else x, *rest)


def no_graph_above_16_rows(gating, *rest):
    return topk(gating.detach() if len(gating) > 16 else gating, *rest)


LIMITS = {
    "a view": ("topk", one_tile, {}, {"rows": range(1, 33)}, "line \\d+: `gating = gating.view"),
    "a table": ("topk", table_of_sizes, {"rows": range(1, 70)}, {"experts": [64, 128, 256]}, "KeyError.*`assert {64"),
    "a stack": ("ctc", stacks_its_samples, {"classes": 6}, {"batch": 1}, "unequal length.*`torch.stack"),
    "a backward pass": ("ctc", short_backward, without(SMALL, "frames"), {"frames": range(1, 33)}, "invalid gradient"),
    "the blank": ("ctc", refusing(lambda *given: given[4], ctc), SMALL, {"blank": 0}, "a blank other than class 0"),
    "a flag": ("topk", refusing(lambda *given: given[2]), FEW_ROWS, {"renormalize": False}, "renormalize=True"),
    "a detached loss": ("ctc", lambda *given: ctc(*given).detach(), SMALL, {"gradient": False}, "no gradient"),
    "a loss's lost graph": ("ctc", no_graph_above_32_frames, SMALL, {"frames": range(1, 33)}, "more than 32 frames"),
    "a router's lost graph": ("topk", no_graph_above_16_rows, FEW_ROWS, {"rows": range(1, 17)}, "more than 16 rows"),
    "an in-place error": ("topk", in_place_after_softmax, FEW_ROWS, {"gradient": False}, "inplace operation"),
    "no backward pass": (
        "ctc",
        lambda x, *rest: ctc(Backward.apply(x, lambda grad: 1 / 0), *rest),
        SMALL,
        {"gradient": False},
        "ZeroDivisionError",
    ),
    "memory": (
        "topk",
        lambda gating, *rest: torch.empty(2**50) if gating.shape[1] > 64 else topk(gating, *rest),
        {"rows": range(1, 9), "k": 2, "experts": range(2, 67)},
        {"experts": range(2, 65)},
        "ran out of memory on more than 64 experts",
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_valid_input_that_gets_no_answer_is_limited_until_the_reports_own_line_is_used(name):
    op, kernel, declared, added, pattern = LIMITS[name]
    report = lp.check(op, kernel, supports=declared)
    assert verdict(report) == "LIMITED" and not causes(report) and re.search(pattern, str(report), re.S)
    assert supports_line(report) == declared | added
    assert verdict(lp.check(op, kernel, supports=supports_line(report))) == "OK"


def test_a_slow_kernel_is_limited_and_is_told_of_the_timeout():
    def slow(gating, *rest):
        time.sleep(len(gating) * 0.004)
        return topk(gating, *rest)

    report = lp.check("topk", slow, timeout=1, supports={"rows": [1, 2, 3, 4, 5, 50, 400], "experts": 8, "k": 2})
    assert verdict(report) == "LIMITED" and "raise `timeout`" in str(report)
    assert supports_line(report)["rows"] == [1, 2, 3, 4, 5, 50]


def test_a_limit_that_supports_cannot_state_gets_no_line():
    report = lp.check("topk", refusing(lambda gating, *_: gating.min() < 0), supports=FEW_ROWS)
    assert verdict(report) == "LIMITED" and "scores at or below zero" in report.headline
    assert "supports={" not in str(report)


def test_a_loss_must_answer_an_input_that_needs_no_gradient():
    kernel = refusing(lambda x, *_: not x.requires_grad, ctc)
    assert verdict(lp.check("ctc", kernel, supports=SMALL)) == "LIMITED"


@pytest.mark.parametrize("error", [ImportError, KeyError, NotImplementedError])
def test_the_type_of_an_error_decides_nothing_and_supports_does(error):
    def kernel(x, *rest):
        if len(x) > 20:
            raise error("tiled_ctc")
        return ctc(x, *rest)

    assert lp.run(lp.ctc.generate(frames=21), kernel).verdict == "refused"
    report = lp.check("ctc", kernel, supports=SMALL)
    assert verdict(report) == "FAILED" and "refuses 21 frames, which `supports` includes" in report.headline


def test_a_backward_pass_that_raises_on_what_supports_names_fails():
    assert verdict(lp.check("ctc", short_backward, supports=SMALL)) == "FAILED"
    assert lp.run(lp.ctc.generate(frames=40), short_backward).verdict == "refused"


def test_a_kernel_may_refuse_a_form_of_the_input_and_what_has_no_finite_answer():
    def choosy(x, targets, frames, labels, blank):
        assert x.is_contiguous() and x.isfinite().all() and len(x) == frames.max() and targets.min(1)[0].ge(0).all()
        assert (loss := ctc(x, targets, frames, labels, blank)).isfinite().all()
        return loss

    assert verdict(lp.check("ctc", choosy, supports=SMALL | {"labels": range(1, 9)})) == "OK"


def test_a_router_may_have_no_gradient_at_all_unless_supports_says_that_it_has():
    def serving(gating, *rest):
        return topk(torch.from_numpy(gating.numpy()), *rest)

    assert verdict(lp.check("topk", serving, supports=FEW_ROWS)) == "OK"
    assert verdict(lp.check("topk", serving, supports=FEW_ROWS | {"gradient": True})) == "LIMITED"


def test_a_missing_graph_at_small_sizes_hides_no_gradient_at_large_ones():
    def planted(gating, *rest):
        weights, ids = topk(gating, *rest)
        return weights.detach() if len(gating) <= 16 else scale_gradient(weights, -1), ids

    report = lp.check("topk", planted, supports={"model": "Mixtral", "rows": range(1, 70)})
    assert verdict(report) == "FAILED" and causes(report) == ["gradient-scale"]


@pytest.mark.parametrize(("factor", "expected"), [(2, "FAILED"), (1, "OK")])
def test_a_kernel_that_leaks_is_tried_again_in_a_fresh_process(factor, expected):
    kept = []

    def leaky(x, *rest):
        kept.append("50 MB")
        if len(kept) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 50.00 MiB")
        return ctc(x, *rest) * (factor if len(x) > 32 else 1)

    report = lp.check("ctc", leaky, supports=SMALL)
    assert verdict(report) == expected and "leak memory" in report.headline
    assert not report.probes.detail[report.probes.verdict == "inconclusive"].str.contains("memory").any()


def test_a_recheck_is_not_ok_if_what_failed_now_gets_no_answer():
    def halved(gating, *rest):
        weights, ids = topk(gating, *rest)
        return weights / (2 if len(gating) > 32 else 1), ids

    report = lp.check("topk", halved, supports={"experts": 8, "k": 2})
    assert verdict(report.recheck(refusing(lambda gating, *_: len(gating) > 32))) == "LIMITED"
    assert verdict(report.recheck(topk)) == "OK"


@pytest.mark.parametrize(
    ("source", "status"),
    [("topk(x, k, flag)", 0), ("topk(2 * x, k, flag)", 1), ("topk(x if len(x) < 9 else x[9, 99], k, flag)", 2)],
)
def test_the_command_exits_with_0_only_if_it_is_ok(source, status, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def topk(x, k, flag):\n    weights, ids = x.softmax(1).topk(k)\n"
        "    return weights / weights.sum(1, keepdim=True) if flag else weights, ids\n"
        f"def route(x, k, flag):\n    return {source}\n"
    )
    command = ["check", "topk", "mine.py:route", "--supports", "experts=8", "k=2", "gradient=false"]
    assert subprocess.run([sys.executable, "-m", "lossprobe", *command], cwd=tmp_path).returncode == status


def test_a_batch_that_is_amiss_is_not_ok(tmp_path):
    lp.save(lp.ctc.generate(distribution="randn"), tmp_path / "logits.npz")
    report = lp.check("ctc", "torch-cpu", cases=lp.load(tmp_path / "logits.npz"))
    assert verdict(report) == "CHECK YOUR CALL"
    command = [sys.executable, "-m", "lossprobe", "check", "ctc", "torch-cpu", "--case", tmp_path / "logits.npz"]
    assert subprocess.run(command).returncode == 1


def test_a_batch_that_the_kernel_refuses_is_limited():
    report = lp.check("topk", one_tile, cases=lp.topk.generate(rows=50))
    assert verdict(report) == "LIMITED" and "more than 32 rows" in report.headline
    batch = lp.rnnt.generate(dtype="bfloat16")
    report = lp.check("rnnt", rnnt, cases=batch)
    assert verdict(report) == "LIMITED" and 'dtype="float32"' in str(report)
    assert verdict(lp.check("rnnt", rnnt, cases=batch, dtype="float32")) == "OK"


def in_inference(kernel):
    """Planted: under `torch.no_grad()` it takes another path, which doubles the scores."""
    return lambda x, *rest: kernel(x if torch.is_grad_enabled() else 2 * x, *rest)


def reads_upstream_as_contiguous(x, *rest):
    def rule(grad):
        return grad if grad.stride(0) else grad * (torch.arange(len(grad)) == 0)

    return Backward.apply(ctc(x, *rest), rule)


@pytest.mark.parametrize(
    ("op", "planted", "mended"),
    [("topk", in_inference(topk), topk), ("ctc", in_inference(ctc), ctc), ("ctc", reads_upstream_as_contiguous, ctc)],
)
def test_a_kernel_is_called_as_in_validation_and_as_by_a_plain_sum(op, planted, mended, tmp_path):
    report = lp.check(op, planted, supports=FEW_ROWS if op == "topk" else SMALL)
    assert verdict(report) == "FAILED"
    script = re.sub(r"(?m)^kernel = .*", "", next(report.save(tmp_path).glob("repro_1_*")).read_text())
    exec(script, {"kernel": mended})
    with pytest.raises(AssertionError, match="observed"):
        exec(script, {"kernel": planted})


def test_the_command_prints_supports_as_it_takes_it(tmp_path):
    (tmp_path / "mine.py").write_text("def route(x, k):\n    assert len(x) < 9\n    return x.softmax(1).topk(k)\n")
    command = f"{sys.executable} -m lossprobe check topk mine.py:route "
    first = subprocess.run(
        command + "--supports experts=8 k=2", shell=True, cwd=tmp_path, capture_output=True, text=True
    )
    flag = first.stdout.rpartition("write that as ")[2]
    assert (first.returncode, subprocess.run(command + flag, shell=True, cwd=tmp_path).returncode) == (2, 0)


# Logits


@pytest.mark.parametrize("graph", [True, False])
def test_a_kernel_that_takes_logits_gets_them_at_every_size(graph):
    def planted(logits, *rest):
        loss = ctc(logits.log_softmax(2) if logits.shape[2] <= 64 else logits, *rest)
        return loss if graph else loss.detach()

    report = lp.check("ctc", planted, supports=SMALL | {"gradient": graph})
    assert verdict(report) == "FAILED" and "right at 64 classes and wrong at 65" in report.headline


def test_a_kernel_that_takes_logits_must_subtract_their_maximum():
    report = lp.check("ctc", lambda x, *rest: ctc(x - x.exp().sum(2, keepdim=True).log(), *rest), supports=SMALL)
    assert verdict(report) == "FAILED" and causes(report) == ["range"]


def test_a_softmax_that_only_some_paths_apply_to_log_probs_is_no_fault():
    def like_torch_on_a_gpu(log_probs, *rest):
        return ctc(log_probs.log_softmax(2) if log_probs.shape[2] <= 64 else log_probs, *rest)

    assert verdict(lp.check("ctc", like_torch_on_a_gpu, supports=SMALL)) == "OK"


# Signatures


def rnnt_without_softmax(logits, targets, logit_lengths, target_lengths, blank):
    return rnnt(logits, targets, logit_lengths, target_lengths, blank, fused_log_softmax=False)


def ctc_without_softmax(logits, targets, input_lengths, target_lengths, blank):
    return ctc(logits, targets, input_lengths, target_lengths, blank)


def lengths_mixed_up(log_probs, targets, target_lengths, input_lengths, blank):
    return ctc(log_probs, targets, target_lengths, input_lengths, blank)


def wrong_axis(logits, top_k, norm=False):
    weights, ids = logits.softmax(1).topk(top_k)
    return weights / weights.sum(0, keepdim=True) if norm else weights, ids


@pytest.mark.parametrize(
    ("op", "kernel", "said"),
    [
        ("rnnt", rnnt_without_softmax, "`logits` is given log-probs"),
        ("ctc", ctc_without_softmax, "`logits` is given log-probs"),
        ("ctc", lengths_mixed_up, "`target_lengths` is given input_lengths"),
        ("topk", wrong_axis, "`norm` is left out"),
    ],
)
def test_a_signature_that_a_parameter_contradicts_is_not_adopted(op, kernel, said):
    supports = FEW_ROWS if op == "topk" else SMALL
    report = lp.check(op, kernel, supports=supports)
    assert verdict(report) == "NOT CHECKED" and said in report.headline
    as_it_acts, as_it_says = readings(report, kernel)
    assert verdict(lp.check(op, as_it_acts, supports=supports)) == "OK"
    assert not lp.check(op, as_it_says, supports=supports).ok


def test_an_option_that_cannot_be_the_setting_is_left_at_its_default():
    def blank_built_in(log_probs, targets, input_lengths, target_lengths, reduction="none"):
        return ctc(log_probs, targets, input_lengths, target_lengths, 0, reduction=reduction)

    assert verdict(lp.check("ctc", blank_built_in, cases=[])) == "OK"


# Hazards


class LinearRouter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.num_experts, self.weight = 8, torch.nn.Parameter(torch.eye(8))

    def forward(self, hidden_states):
        return tuple((hidden_states @ self.weight).sigmoid().topk(2))


STANDARD = {
    "ctc": ("ctc", torch.nn.CTCLoss(reduction="none"), SMALL | {"frames": range(41)}),
    "ctc on logits": ("ctc", lambda logits, *rest: ctc(logits.log_softmax(2), *rest), SMALL | {"frames": range(41)}),
    "rnnt": ("rnnt", torchaudio.functional.rnnt_loss, SMALL | {"frames": range(41)}),
    "topk": ("topk", topk, FEW_ROWS),
    "topk behind a linear layer": ("topk", LinearRouter(), {"rows": range(1, 70), "scoring": "sigmoid"}),
}


@pytest.mark.parametrize("name", STANDARD)
def test_the_standard_kernel_passes_and_is_wrong_on_every_hazard(name):
    op, kernel, supports = STANDARD[name]
    report = lp.check(op, kernel, supports=supports)
    hazards = report.probes[report.probes.group.str.startswith("hazard")]
    assert hazards.verdict.isin(["wrong", "crash"]).all() and hazards.empty == (name == "topk")
    assert verdict(report) == "OK" and not re.search("hazard|wrong", report.headline)


def test_hazards_fail_under_strict():
    report = lp.check("ctc", "torch-cpu", strict=True, supports=SMALL)
    assert verdict(report) == "FAILED" and "non-finite-input" in str(report)


def softmax_outside(x, *rest):
    return rnnt(x.log_softmax(3), *rest)


def scaled_twice(x, *rest):
    factors = []

    def rule(grad):
        factors.append(grad)
        return torch.stack(factors).prod(0)

    return Backward.apply(rnnt(x, *rest), rule)


def repeated_ids_for_nan(gating, *rest):
    weights, ids = topk(gating, *rest)
    return weights, ids * ~weights.isnan()


@pytest.mark.parametrize(
    ("op", "kernel", "cause"),
    [
        ("rnnt", softmax_outside, "padding"),
        ("ctc", lambda x, *rest: ctc(x, *rest) + 0 * x.clamp(min=-9).sum((0, 2)), "padding"),
        ("rnnt", scaled_twice, "upstream-gradient"),
        ("topk", repeated_ids_for_nan, "non-finite-input"),
    ],
)
def test_what_the_standard_kernel_gets_right_is_no_hazard(op, kernel, cause):
    report = lp.check(op, kernel, supports=FEW_ROWS if op == "topk" else SMALL)
    assert verdict(report) == "FAILED" and {cause, "non-finite-input"} & set(causes(report))


def test_a_table_calls_a_hazard_only_what_the_standard_kernel_gets_wrong():
    logits = torch.randn(1, 4, 2, 5, generator=torch.Generator().manual_seed(0))
    padded, masked = logits.clone(), logits.clone()
    padded[:, 3], masked[:, 1:, :, 1] = torch.nan, -torch.inf
    cases = [lp.rnnt.Case(x, [[1]], [3], [1]) for x in (padded, masked)] + [lp.topk.Case([[1, -torch.inf, 2]], 1)]
    assert list(lp.compare(cases, lambda *_: None, isolate=False).hazard) == [False, True, False]


# A router's budget


def in_half(dtype, scoring=lambda x: x.softmax(1)):
    def planted(gating, k, renormalize):
        ids = scoring(gating).to(dtype).topk(k).indices
        weights = scoring(gating.float()).gather(1, ids)
        return (weights / (weights.sum(1, keepdim=True) + 1e-20) if renormalize else weights).to(dtype), ids

    return planted


@pytest.mark.parametrize(
    ("kernel", "dtype", "variant"),
    [
        (in_half(torch.float16), "float32", {}),
        (in_half(torch.float16), "float16", {}),
        (in_half(torch.bfloat16), "bfloat16", {}),
        (in_half(torch.bfloat16, torch.sigmoid), "bfloat16", {"scoring": "sigmoid"}),
    ],
)
def test_a_router_that_chooses_in_half_precision_fails(kernel, dtype, variant):
    report = lp.check("topk", kernel, dtype=dtype, supports=FEW_ROWS | variant)
    assert verdict(report) == "FAILED" and causes(report) == ["low-precision"]
    assert re.search(r"\d% of the rows get other experts", report.headline)


def test_a_routers_weights_may_be_half():
    def router(gating, *rest):
        weights, ids = topk(gating, *rest)
        return weights.bfloat16(), ids

    assert verdict(lp.check("topk", router, dtype="bfloat16", supports=FEW_ROWS)) == "OK"


def masks_groups_with_zero(dtype):
    def router(gating, k, renormalize):
        scores = gating.float().softmax(1)
        best = scores.unflatten(1, (8, -1)).amax(2)
        kept = torch.zeros_like(best, dtype=torch.bool).scatter(1, best.topk(3).indices, True)
        weights, ids = scores.masked_fill(~kept.repeat_interleave(20, 1), 0).topk(k)
        return (16 * weights).to(dtype), ids

    return router


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_router_may_mask_groups_with_zero_where_its_scores_underflow(dtype):
    report = lp.check("topk", masks_groups_with_zero(getattr(torch, dtype)), dtype=dtype, supports="DeepSeek-V2")
    assert verdict(report) == "OK"


@pytest.mark.parametrize(
    ("second", "weight", "expected"), [(-200, 0, "match"), (-200, 0.2689414, "wrong"), (-50, 0, "wrong")]
)
def test_a_masked_expert_must_have_no_weight_and_displace_no_score(second, weight, expected):
    case = lp.topk.Case(torch.tensor([[0.0, second, -1, -200]]), 2, groups=2, top_groups=1)
    answer = torch.tensor([[0.7310586, weight]]), torch.tensor([[0, 2]])
    assert lp.run(case, lambda *_: answer, isolate=False).verdict == expected


def sigmoid_router(divided):
    def router(gating, k, renormalize, bias):
        ids = (gating.sigmoid() + bias).topk(k).indices
        return divided(gating.detach().sigmoid().gather(1, ids)), ids

    return router


@pytest.mark.parametrize("logit", [-120.0, -2000.0])
@pytest.mark.parametrize(
    ("divided", "expected"),
    [
        (lambda s: s / s.sum(1, keepdim=True), "wrong"),
        (lambda s: s + torch.inf, "wrong"),
        (lambda s: s + 7, "wrong"),
        (lambda s: s / (s.sum(1, keepdim=True) + 1e-20), "convention"),
        (lambda s: s + 0.5, "match"),
    ],
)
def test_scores_that_underflow_excuse_only_an_epsilon(logit, divided, expected):
    case = lp.topk.Case(torch.full((1, 4), logit), 2, True, scoring="sigmoid", bias=torch.tensor([0.4, 0.3, 0.2, 0.1]))
    assert lp.reference(case).weights.tolist() == [[0.5, 0.5]]
    assert lp.run(case, sigmoid_router(divided), isolate=False).verdict == expected


def test_nan_weights_from_finite_logits_fail_a_check():
    case = lp.topk.Case(torch.full((1, 4), -120.0), 2, True, scoring="sigmoid", bias=torch.tensor([0.4, 0.3, 0.2, 0.1]))
    report = lp.check("topk", sigmoid_router(lambda s: s / s.sum(1, keepdim=True)), cases=case)
    assert verdict(report) == "FAILED" and "is nan, expected 0.5" in str(report)
    assert verdict(lp.check("topk", "torch-cpu", cases=case)) == "OK"


@pytest.mark.parametrize(
    "case",
    [
        lp.ctc.generate(1, 3000, 5, 3, "softmax:3000"),
        lp.topk.Case(torch.full((1, 4), -30.0), 2, True, scoring="sigmoid"),
        lp.topk.Case(torch.tensor([[1, -torch.inf, 2, 3]]), 2),
    ],
    ids=["a budget that overflows", "a sum near zero", "a mask"],
)
def test_no_budget_forgives_a_nan_gradient(case):
    def planted(x, *rest, scoring="softmax"):
        x = Backward.apply(x, lambda grad: grad * torch.nan)
        if case.op == "ctc":
            return ctc(x, *rest)
        return topk(x if scoring == "softmax" else torch.nn.functional.logsigmoid(x), *rest)

    trial = lp.run(case, planted, isolate=False)
    assert trial.verdict == "wrong" and trial.detail.startswith("grad")


# Devices


@pytest.fixture
def gpu_in_sight(monkeypatch):
    """Only this process sees it, so whatever is sent there is reported as not run."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_the_default_device_is_the_gpu_if_there_is_one(gpu_in_sight):
    case = lp.topk.generate()
    assert lp.check("topk", topk, cases=[]).device == lp.compare(case, topk).device[0] == "cuda"
    assert lp.run(case, topk).verdict != "match" and lp.run(case, topk, device="cpu").verdict == "match"


def test_a_backend_or_a_module_runs_on_the_device_that_it_is_tied_to(gpu_in_sight):
    for kernel in ("torch-cpu", LinearRouter()):
        report = lp.check("topk", kernel, cases=[], isolate=False, supports={"scoring": "sigmoid"})
        assert (verdict(report), report.device) == ("OK", "cpu")


def test_a_kernel_that_cannot_be_called_is_told_of_the_device():
    report = lp.check("topk", refusing(lambda gating, *_: not gating.is_cuda), cases=[], device="cpu")
    assert verdict(report) == "NOT CHECKED" and "on device cpu" in report.headline and "--device cuda" in str(report)


@pytest.mark.parametrize("usual", ["sum", "mean"])
def test_a_loss_may_not_change_its_reduction_with_the_size(usual):
    def planted(log_probs, targets, input_lengths, target_lengths, blank):
        losses = ctc(log_probs, targets, input_lengths, target_lengths, blank)
        if len(losses) > 8:
            return (losses / target_lengths.clamp(min=1)).mean()
        return getattr(losses, usual)()

    assert lp.check("ctc", planted, quick=True, isolate=False).verdict == "FAILED"


def test_a_loss_that_sums_may_not_stop_summing_at_some_size():
    def planted(*arguments):
        losses = ctc(*arguments)
        return losses.sum() if len(losses) <= 8 else losses

    report = lp.check("ctc", planted, quick=True, isolate=False)
    assert report.verdict == "FAILED" and "wrong shape" in report.headline and "9 samples" in report.headline


def test_a_view_that_is_refused_on_small_input_is_still_tried_on_large_input():
    def planted(x, *rest):
        if len(x) > 100:  # a path for long inputs, which takes the memory to be contiguous
            return ctc(x.as_strided(x.shape, x.contiguous().stride()), *rest)
        assert x.is_contiguous()
        return ctc(x, *rest)

    report = lp.check("ctc", planted, supports=SMALL | {"frames": range(1, 300)}, isolate=False)
    assert verdict(report) == "FAILED" and "strides" in causes(report)
