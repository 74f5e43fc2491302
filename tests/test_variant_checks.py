"""Checking a kernel as a variant: its causes, its scripts, its signature, and recognising one that was not declared."""

from functools import partial

import bench
import kernels
import pytest
import torch

import lossprobe as lp
from benchmarks import unseen_variants
from benchmarks.zoo import VARIANTS, routers
from benchmarks.zoo.rnnt_options import every_option
from lossprobe import cli
from lossprobe.topk.kernels import torch_topk

MODELS = lp.topk.MODELS | {"capped": {"softcap": 30.0}}
V3 = MODELS["DeepSeek-V3"]


check = partial(bench.quick, "topk")


def mended(finding):
    """A right kernel that has the variant built in, whatever it is passed."""
    built_in = {name: value for name, value in finding.case.variants.items() if name not in finding.case.dtypes}
    right = torch_topk if finding.case.op == "topk" else every_option
    return lambda *arguments, **keywords: right(*arguments, **built_in | keywords)


@pytest.mark.whole
@pytest.mark.parametrize("entry", VARIANTS, ids=lambda entry: entry.name)
def test_a_variant_of_the_zoo_gets_its_cause_and_a_script_that_fails_until_it_is_mended(entry, tmp_path):
    report = bench.quick(entry.op, entry.kernel, dtype=entry.dtype, strict=entry.hazard, supports=entry.supports)
    assert report.checked and report.ok == (entry.cause is None)
    if entry.cause:
        finding, *_ = [each for each in report.findings if each.verdict == "wrong" and each.hazard == entry.hazard]
        assert finding.cause == entry.cause
        with pytest.raises(AssertionError, match="observed"):
            bench.run_script(report, finding, entry.kernel, tmp_path)
        bench.run_script(report, finding, mended(finding), tmp_path)


@pytest.mark.whole
@pytest.mark.parametrize("model", [name for name in MODELS if len(lp.topk.generate(**MODELS[name]).variants)])
def test_an_undeclared_model_is_recognised_and_the_line_checks_it(model):
    settings = lp.topk.generate(**MODELS[model]).variant_settings
    built_in = {name: value for name, value in settings.items() if name != "bias"}

    def with_bias(gating, k, renormalize, bias):
        return torch_topk(gating, k, renormalize, bias=bias + 0, **built_in)

    kernel = (
        with_bias
        if "bias" in settings
        else lambda gating, k, renormalize: torch_topk(gating, k, renormalize, **built_in)
    )
    report = check(kernel)
    meant, *unmeant = bench.supports_lines(report)
    assert not report.checked and meant == settings
    assert check(kernel, supports=meant).headline.startswith("OK")
    assert len(unmeant) == bool(built_in)
    for line in unmeant:
        assert check(kernel, cases=[], supports=line).headline.startswith("FAILED")


def test_a_router_that_runs_only_at_its_models_size_is_recognised_too():
    def kernel(gating, k, renormalize, bias):
        return routers.grouped_sigmoid(gating.view(len(gating), 256), k, renormalize, bias + 0)

    assert bench.supports_lines(check(kernel))[0] == {name: V3[name] for name in V3 if name != "renormalize"}


@pytest.mark.whole
@pytest.mark.parametrize(
    "changes",
    [
        {"group_top": 4},
        {"scoring": "sqrtsoftplus"},
        {"softcap": 30.0},
        {"scale": 2.827},
        {"groups": 4, "top_groups": 2},
    ],
)
def test_a_declared_router_that_is_another_fails_with_the_line_that_checks_it(changes):
    def kernel(gating, k, renormalize, bias):
        return torch_topk(
            gating,
            k,
            renormalize,
            bias=bias,
            **{"scoring": "sigmoid", "groups": 8, "top_groups": 4, "scale": 2.5} | changes,
        )

    report = check(kernel, supports=V3)
    assert report.checked and not report.ok and bench.supports_lines(report) == [V3 | changes]
    assert check(kernel, supports=V3 | changes).ok


def like_vllm(scores, num_expert_group, topk_group, topk, renormalize, routed_scaling_factor, bias):
    return torch_topk(
        scores, topk, renormalize, "sigmoid", bias, "scores", num_expert_group, topk_group, None, routed_scaling_factor
    )


def bias_second(logits, e_score_correction_bias, top_k):
    return routers.grouped_sigmoid(logits, top_k, True, e_score_correction_bias)[::-1]


def only_by_position(a, b, c, /):
    return routers.grouped_sigmoid(a, c, True, b)


def bias_like_logits(gating, k, renormalize, bias):
    if bias.dtype != gating.dtype:
        raise TypeError("one dtype, please")
    return routers.grouped_sigmoid(gating, k, renormalize, bias)


@pytest.mark.parametrize(
    "kernel",
    [like_vllm, bias_second, lp.adapt("topk", only_by_position, arguments=("gating", "bias", "k")), bias_like_logits],
)
def test_a_variant_goes_where_the_kernel_has_it(kernel):
    assert check(kernel, supports="deepseek v3", dtype="bfloat16").headline.startswith("OK")


def test_a_variant_that_a_kernel_requires_is_plain_unless_it_is_declared():
    assert check(like_vllm, supports={"scoring": "sigmoid"}).ok


def test_a_script_passes_the_variants_in_the_kernels_own_way(tmp_path):
    def planted(a, b, c, /):
        return routers.zero_mask(a, c, True, b)

    report = check(lp.adapt("topk", planted, arguments=("gating", "bias", "k")), supports=V3)
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], planted, tmp_path)
    bench.run_script(report, report.findings[0], only_by_position, tmp_path)


def test_a_kernel_that_takes_no_bias_is_told_how_to_get_one():
    report = check(lambda gating, k, renormalize: torch_topk(gating, k, renormalize), supports=V3)
    assert not report.checked and "takes no bias" in report.headline


@pytest.mark.parametrize("as_option", [False, True])
def test_a_bias_that_it_was_set_up_with_is_replaced_and_that_is_stated(as_option):
    given, rest = {"bias": torch.rand(256)}, {name: value for name, value in V3.items() if name != "bias"}
    kernel = routers.grouped_sigmoid if as_option else partial(routers.grouped_sigmoid, **given)
    report = bench.quick("topk", kernel, supports=rest, options=given if as_option else {})
    assert report.ok and "was replaced by that of each input" in str(report)


@pytest.mark.whole
def test_each_of_several_declared_variants_is_probed():
    def planted(gating, k, renormalize, scoring="softmax", bias=None):
        coarse = bias is not None and scoring == "sigmoid"
        return torch_topk(gating, k, renormalize, scoring, bias.bfloat16() if coarse else bias)

    supports = {"scoring": ["softmax", "sigmoid", "sqrtsoftplus"], "bias": [False, True]}
    assert bench.quick("topk", torch_topk, supports=supports).ok
    assert bench.causes(lp.check("topk", planted, supports=supports, isolate=False)) == ["bias-precision"]


SAID = {
    "planted-decode-path-biased-weights": "The bias leaks into the weights",
    "planted-logit-bias-selects-only": "leaves the bias out of the weights",
    "planted-groups-kept-by-threshold": "with groups that tie",
    "planted-backward-omits-scale": "lacks the scale of 2.5",
    "planted-backward-skips-unselected": "is 0 for the experts that were not chosen",
    "planted-clamp-before-softmax": "before the softmax",
    "planted-fastemit-misses-last-frame": "reaches only some of the gradient",
}


@pytest.mark.whole
@pytest.mark.parametrize("name", SAID)
def test_a_fault_of_another_author_is_described_for_what_it_is(name):
    entry = next(each for each in unseen_variants.ENTRIES if each.name == name)
    report = bench.quick(entry.op, entry.kernel, dtype=entry.dtype, strict=False, supports=entry.supports)
    assert SAID[name] in report.findings[0].summary and "unexplained" not in bench.causes(report)


def test_two_faults_are_two_findings():
    def planted(gating, k, renormalize, bias):
        weights, ids = routers.zero_mask(gating, k, renormalize, bias)
        return weights / 2.5, ids

    assert sorted(bench.causes(check(planted, supports=V3))) == ["group-mask", "scale"]


def test_a_size_threshold_is_given_in_whole_groups():
    def planted(gating, k, renormalize, bias):
        weights, ids = routers.grouped_sigmoid(gating, k, renormalize, bias)
        return weights, ids % 256

    report = check(planted, supports=routers.ANY_SIZE)
    assert bench.first_sentence(report).startswith("FAILED: The ids are right at 256 experts and wrong at 264")


def test_your_own_batch_brings_its_variant():
    case = lp.topk.generate(64, dtype="bfloat16", **V3 | {"bias": "offset"})
    assert check(routers.grouped_sigmoid, cases=[case]).headline.startswith("OK")
    assert bench.causes(check(routers.bias_in_dtype_of_logits, cases=[case])) == ["bias-precision"]


def test_what_supports_adds_to_your_batch_is_stated():
    report = check(
        routers.grouped_sigmoid,
        cases=[lp.topk.generate(4, 256, renormalize=True, bias=True)],
        supports=V3,
    )
    assert report.ok and "Your batch ran with scoring = sigmoid" in report.headline


def test_a_batch_that_is_silent_on_a_setting_accuses_no_router_that_has_it_built_in():
    case = lp.topk.generate(4, 256, k=8, bias="small")
    report = check(routers.grouped_sigmoid, cases=[case])
    assert not report.checked
    meant = bench.supports_lines(report)[0]
    assert check(routers.grouped_sigmoid, cases=[case], supports=meant).headline.startswith("OK")


@pytest.mark.parametrize("planted", [{"scale": 1.0}, {"group_top": 1}, {"bias_on": "logits"}, {"scoring": "softmax"}])
def test_a_router_that_departs_from_what_a_batch_does_say_fails(planted):
    def kernel(*arguments, **variants):
        return torch_topk(*arguments, **variants | planted)

    report = check(kernel, cases=[lp.topk.generate(32, **V3 | {"bias": "large"})])
    assert report.headline.startswith("FAILED")


def test_a_batch_outside_a_declared_setting_is_told_how_to_load_it():
    report = check(torch_topk, cases=[lp.topk.generate()], supports={"renormalize": True})
    assert "load it with renormalize=True" in report.headline


def test_the_command_takes_from_the_model_what_a_batch_lacks(tmp_path, capsys):
    torch.save({"router_logits": 3 * torch.eye(4, 128), "expert_bias": torch.arange(128) / 999}, tmp_path / "batch.pt")
    assert cli.main(["check", "topk", "torch-cpu", "--case", f"{tmp_path}/batch.pt", "--model", "GLM-4.5-Air"]) == 0
    assert capsys.readouterr().out.startswith("OK")


class KeepsItsBias(torch.nn.Module):
    def __init__(self, spread):
        super().__init__()
        self.register_buffer("expert_bias", spread * torch.arange(8.0))

    def forward(self, gating, k, renormalize):
        return torch_topk(gating, k, renormalize, bias=self.expert_bias)


def test_a_module_with_a_trained_bias_is_neither_accused_nor_cleared():
    report = check(KeepsItsBias(1e-3), supports={"experts": 8})
    assert not report.checked and "keeps a bias of its own, in `expert_bias`" in str(report)
    assert check(KeepsItsBias(0), supports={"experts": 8}).ok


def test_the_report_names_the_variants_that_were_passed():
    def kernel(gating, k, renormalize, bias, n_group=8, topk_group=4):
        return torch_topk(gating, k, renormalize, "sigmoid", bias, groups=n_group, top_groups=topk_group, scale=2.5)

    assert "(gating, k, renormalize) and, by name, bias, n_group and topk_group" in str(check(kernel, supports=V3))


def test_your_batch_is_never_resized_to_suit_the_groups():
    case = lp.topk.generate(4, 60, k=8)
    report = check(torch_topk, cases=[case], supports={"groups": 8, "top_groups": 1})
    assert not report.checked and 'experts = 60) do not go with supports={"groups": 8' in report.headline


def raising(error):
    def rule(_):
        raise error("planted")

    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return kernels.Backward.apply(weights, rule), ids

    return planted


def test_a_backward_pass_that_refuses_is_quoted():
    report = check(raising(NotImplementedError), supports={"k": [1, 2]})
    assert report.headline.startswith("LIMITED") and "NotImplementedError: planted" in report.headline


def test_a_graph_that_vanishes_at_one_setting_is_stated():
    def kernel(gating, k, renormalize):
        return torch_topk(gating.detach() if renormalize else gating, k, renormalize)

    report = check(kernel)
    assert report.headline.startswith("LIMITED: The kernel gives no gradient on renormalize")
    assert "Forward only" not in report.headline and "gradient" not in check(torch_topk).headline


def test_a_gradient_is_judged_under_a_signature_that_was_worked_out():
    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return ids, 2 * weights - weights.detach()

    assert bench.causes(check(planted)) == ["gradient-scale"]


@pytest.mark.whole
def test_a_fault_of_the_training_path_alone_gets_a_script(tmp_path):
    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return weights.detach() * (3 if gating.requires_grad else 1), ids

    def breaks_on_wide_rows(gating, k, renormalize):
        return (raising(IndexError) if gating.shape[1] > 8 else torch_topk)(gating, k, renormalize)

    for kernel, error in (planted, AssertionError), (breaks_on_wide_rows, IndexError):
        report = check(kernel, supports={"experts": [8, 16]})
        assert report.checked and not report.ok
        assert ("only when its input requires a gradient" in report.headline) == (kernel is planted)
        with pytest.raises(error, match=r"observed|planted"):
            bench.run_script(report, report.findings[0], kernel, tmp_path)
        bench.run_script(report, report.findings[0], torch_topk, tmp_path)


def test_a_partial_is_judged_as_it_was_set_up():
    assert "scale = 2.5, as it was set up" in check(partial(torch_topk, scoring="sigmoid", scale=2.5)).headline


@pytest.mark.parametrize(
    "words", [["--model", "GLM-4.5-Air", "rows=1..8"], ["--supports", "model=glm-4.5-air", "rows=1..8"]]
)
def test_the_command_takes_a_model(words, capsys):
    assert cli.main(["check", "topk", "torch-cpu", *words]) == 0
    assert "128 experts, k = 8, scoring = sigmoid, renormalize = True, a bias and rows" in capsys.readouterr().out


def test_an_unknown_model_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match="unknown model 'DeepSeek'; those of topk are Mixtral"):
        lp.check("topk", "torch-cpu", supports="DeepSeek")


def test_grok_1_is_a_plain_softmax_top_k():
    assert bench.quick("topk", lambda gating: gating.float().softmax(1).topk(2), supports="Grok-1").ok


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("gpt-oss", {"gpt-oss-20b": (32, 4, 1), "gpt-oss-120b": (128, 4, 1)}),
        ("DeepSeek-V4", {"DeepSeek-V4-Flash": (256, 6, 1.5), "DeepSeek-V4-Pro": (384, 6, 2.5)}),
        ("ernie 4.5", {"ERNIE 4.5 21B": (64, 6, 1), "ERNIE 4.5 300B": (64, 8, 1)}),
    ],
)
def test_a_model_of_two_sizes_has_to_be_named_with_its_size(family, sizes):
    assert {name: (MODELS[name]["experts"], MODELS[name]["k"], MODELS[name].get("scale", 1)) for name in sizes} == sizes
    with pytest.raises(ValueError, match=", ".join(sizes)):
        lp.check("topk", torch_topk, supports=family)
