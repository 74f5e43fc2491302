"""A kernel that is right on the domain that it declares is right, and inside it a refusal is a failure."""

import re
from functools import partial

import bench
import kernels
import numpy as np
import pytest
import torch
from bench import causes

import lossprobe as lp
from lossprobe import cli
from lossprobe.core.parse_supports import read_supports
from lossprobe.operations import operation

check = bench.quick
MIXTRAL = {"experts": 8, "k": 2, "renormalize": True}


def mixtral(gating, k, renormalize):
    return kernels.topk(gating[:, :8], 2, True)


def recorded(kernel, seen):
    def recording(gating, k, renormalize):
        seen.add((gating.shape[1], k, renormalize))
        return kernel(gating, k, renormalize)

    return recording


@pytest.mark.whole
@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        (kernels.topk, []),
        (kernels.no_maximum, ["range", "negative-scores"]),
        (kernels.spoilt(lambda x, *_: len(x) > 40), ["size-threshold"]),
    ],
)
def test_probes_diagnosis_and_shrinking_stay_inside_and_reach_every_combination(planted, cause):
    seen = set()
    report = check(
        "topk",
        recorded(planted, seen),
        quick=False,
        supports={"experts": [64, 128], "k": range(2, 5), "renormalize": True},
    )
    assert seen == {(experts, k, True) for experts in (64, 128) for k in (2, 3, 4)}
    assert causes(report)[:1] == cause[:1] and set(causes(report)) <= set(cause) and report.ok == (not cause)
    assert all(finding.case.gating.shape[1] in (64, 128) for finding in report.findings)


def test_a_fault_at_one_listed_size_is_located_among_those_sizes_and_its_script_keeps_the_settings(tmp_path):
    planted = kernels.spoilt(lambda x, k, flag: x.shape[1] == 256)
    report = check("topk", planted, supports={"experts": [16, 64, 256], "renormalize": True})
    assert report.findings[0].summary == "The weights are right at 64 experts and wrong at 256."
    bench.run_script(report, report.findings[0], kernels.topk, tmp_path)
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], planted, tmp_path)


@pytest.mark.parametrize(
    ("supports", "words"),
    [
        ({"experts": [64, 128]}, "128 experts"),
        ({"experts": 128}, "128 experts"),
        ({"experts": range(2, 300)}, "65 experts"),
        ({"experts": 8, "renormalize": [True, False]}, "renormalize = False"),
    ],
)
def test_a_refusal_inside_is_a_failure_with_a_script(supports, words):
    planted = kernels.refusing(lambda x, k, flag: x.shape[1] > 64 if "experts" in words else not flag)
    report = check("topk", planted, supports=supports)
    assert report.headline.startswith(f"FAILED: The kernel refuses {words}, which `supports` includes")
    assert "it raises RuntimeError" in str(report) and "The kernel stops in " in str(report)
    (finding,) = bench.faults(report)
    bench.run_script(report, finding, kernels.topk)
    with pytest.raises(RuntimeError, match="not built for that"):
        bench.run_script(report, finding, planted)


def test_a_refusal_for_something_that_is_not_declared_stays_a_limit():
    report = check("topk", kernels.refusing(lambda x, *_: len(x) > 100 or not x.is_contiguous()), supports=MIXTRAL)
    assert not report.ok and report.headline.startswith("LIMITED: The kernel refuses more than 100 rows")
    assert check("topk", kernels.refusing(lambda x, *_: x.shape[1] > 64), supports={"experts": range(65)}).ok


@pytest.mark.whole
@pytest.mark.parametrize("op", ["ctc", "rnnt"])
@pytest.mark.parametrize(
    "supports",
    [
        {"classes": 29, "blank": 28},
        {"classes": [3, 500], "blank": "last"},
        {"labels": range(1, 3), "frames": range(4, 7), "batch": 4},
        {"labels": [12], "frames": [16, 64]},
    ],
    ids=str,
)
def test_a_losss_probes_move_inside_and_keep_their_power(op, supports):
    def is_inside(case):
        values = case.sizes | {"blank": "last" if supports.get("blank") == "last" else case.blank}
        last = supports.get("blank") != "last" or case.blank == case.classes - 1
        return last and all(values[name] in np.ravel(allowed) for name, allowed in supports.items())

    def planted(x, targets, frames, labels, blank):
        assert is_inside(getattr(lp, op).Case(x, targets, frames, labels, blank))
        return getattr(kernels, op)(x, targets, frames.max().expand_as(frames), labels, blank)

    assert check(op, getattr(kernels, op), supports=supports).ok
    report = check(op, planted, supports=supports)
    assert report.headline.startswith("FAILED") and "refused" not in set(report.probes.verdict)


def test_sizes_that_cannot_go_together_are_left_out():
    seen = set()
    assert check("topk", recorded(kernels.topk, seen), supports={"experts": [4, 64], "k": [2, 8]}).ok
    assert {each[:2] for each in seen} == {(4, 2), (64, 2), (64, 8)}


def test_with_own_cases_the_basic_probes_take_their_settings():
    seen, case = set(), lp.topk.generate(50, 8, 2, renormalize=True)
    assert check("topk", recorded(mixtral, seen), cases=[case]).headline.startswith("OK") and seen == {(8, 2, True)}
    assert not check("topk", mixtral, cases=[]).ok


def test_experiments_on_an_own_case_keep_the_settings_that_the_kernel_needs():
    case = lp.topk.Case([[100, 3, 2, 1, 0, 5, 4, 6]], 2, True, dtype="float32")
    report = check("topk", lambda gating, *_: kernels.no_maximum(gating, 2, True), cases=[case])
    assert causes(report) == ["range"] and (report.findings[0].case.k, report.findings[0].case.renormalize) == (2, True)


def test_a_batch_that_does_not_fit_what_is_built_in_or_declared_is_the_callers_mistake():
    report = check("ctc", torch.nn.CTCLoss(), cases=[lp.ctc.generate(blank=9)])
    assert report.headline.startswith(
        "CHECK YOUR CALL: The kernel always uses the first class as the blank, but your batch has blank = 9"
    )
    report = check("topk", kernels.topk, cases=[lp.topk.generate(4, 16, 2, renormalize=True)], supports=MIXTRAL)
    assert report.headline.startswith("CHECK YOUR CALL: Your batch is outside `supports` in its experts")


SCORES = {
    "sigmoid": torch.sigmoid,
    "sigmoid by tanh": lambda x: (0.5 * x).tanh() * 0.5 + 0.5,
    "sqrtsoftplus": lambda x: torch.nn.functional.softplus(x).sqrt(),
    "sqrtsoftplus by log": lambda x: torch.where(x > 20, x, (1 + x.clamp(max=20).exp()).log()).sqrt(),
}


def router(scoring, epsilon=1e-20, spoil=lambda x: x):
    def kernel(gating, k, renormalize):
        weights, ids = SCORES[scoring](spoil(gating.float())).topk(k)
        return weights / (weights.sum(1, keepdim=True) + epsilon) if renormalize else weights, ids

    return kernel


@pytest.mark.parametrize("scoring", SCORES)
def test_another_scoring_is_named_and_both_lines_work(scoring):
    report = check("topk", router(scoring))
    assert not report.checked and scoring.split()[0] in bench.first_sentence(report)
    meant, softmax = (eval(line) for line in re.findall(r"supports=({.*?})", report.headline))
    assert check("topk", router(scoring), supports=meant).headline.startswith("OK")
    assert check("topk", router(scoring), supports=meant, cases=[lp.topk.generate()]).headline.startswith("OK")
    assert check("topk", router(scoring), supports=softmax, cases=[]).headline.startswith("FAILED")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("scoring", ["sigmoid", "sqrtsoftplus"])
def test_honest_scorings_stay_within_their_budgets_also_in_the_inputs_own_arithmetic(scoring, dtype):
    def in_own_dtype(gating, k, renormalize):
        ids = gating.topk(k).indices
        weights = SCORES[scoring](gating.float() if renormalize else gating).gather(1, ids)
        return weights / (weights.sum(1, keepdim=True) + 1e-20) if renormalize else weights, ids

    for kernel in ("torch-cpu", in_own_dtype) if dtype != "float64" else ["torch-cpu"]:
        report = bench.quick("topk", kernel, dtype=dtype, supports={"scoring": scoring})
        assert report.headline.startswith("OK")


def test_the_reference_gives_the_scorings_by_hand():
    x = np.log([[1, 4, 3, 2]])
    assert lp.reference(lp.topk.Case(x, 2, True, scoring="sigmoid")).weights[0] == pytest.approx([16 / 31, 15 / 31])
    assert lp.reference(lp.topk.Case(x, 2, scoring="sqrtsoftplus")).weights[0] == pytest.approx(np.log([5, 4]) ** 0.5)


def test_an_epsilon_is_a_convention_up_to_a_millionth_and_faults_of_a_sigmoid_router_are_caught():
    on_sigmoid = partial(check, "topk", supports={"scoring": "sigmoid"})
    assert on_sigmoid(router("sigmoid", 1e-6)).ok and causes(on_sigmoid(router("sigmoid", 1e-4))) == ["renormalization"]
    planted = router("sigmoid", spoil=lambda x: x.bfloat16().float())
    report = on_sigmoid(planted)
    assert causes(report) == ["low-precision"] and "rounded to bfloat16" in report.headline
    bench.run_script(report, report.findings[0], router("sigmoid"))


@pytest.mark.parametrize(
    "words",
    [
        ["experts=8,64", "--supports", "k=1..2", "renormalize=TRUE"],
        ["experts=[8, 64], top_k=range(1,3), renormalize=true"],
        ['supports={"experts": [8, 64], "k": range(1, 3), "renormalize": True}'],
    ],
)
def test_the_flag_as_people_type_it(words, monkeypatch):
    def capture(op, kernel, supports, **_):
        allowed = read_supports(operation(op), supports).allowed
        assert allowed == {"experts": (8, 64), "k": range(1, 3), "renormalize": (True,)}
        raise KeyboardInterrupt

    monkeypatch.setattr("lossprobe.verify.check", capture)
    assert cli.main(["check", "topk", "torch-cpu", "--supports", *words]) == 130


@pytest.mark.parametrize(
    ("supports", "words"),
    [
        ({"expert": 8}, "are rows, k, experts, renormalize, scoring"),
        ({"experts": []}, "no value of experts"),
        ({"experts": "1,024"}, "a comma separates"),
        ({"experts": 4, "k": 8}, "no test input fits"),
        ({"scoring": "tanh"}, "softmax, sigmoid"),
        ({"k": 2.5}, "whole numbers"),
        ({"renormalize": "no"}, "True or False"),
        ("k=2", "is a dict"),
    ],
)
def test_a_domain_that_makes_no_sense_is_refused(supports, words):
    with pytest.raises(ValueError, match=words):
        check("topk", kernels.topk, supports=supports)


def test_several_values_of_a_setting_that_is_built_in_cannot_be_declared():
    with pytest.raises(ValueError, match="several values of k, but <lambda> takes no such argument"):
        check("topk", lambda gating: kernels.topk(gating, 2, False), supports={"k": range(1, 9)})


def test_a_declared_scoring_is_passed_even_if_it_is_the_plain_one():
    def kernel(gating, k, renormalize, scoring="sigmoid"):
        return (router("sigmoid") if scoring == "sigmoid" else kernels.topk)(gating, k, renormalize)

    assert check("topk", kernel, supports={"scoring": ["softmax", "sigmoid"]}).ok
    assert check("topk", kernel, options={"scoring": "softmax"}, cases=[]).ok


def test_copies_do_not_leave_the_declared_rows():
    report = check("topk", kernels.topk, supports={"rows": range(1, 65537)}, cases=[], huge=True)
    assert report.headline.startswith("LIMITED") and "would exceed the rows" in str(report)


def test_own_cases_at_extreme_sizes_mislead_neither_the_probes_nor_the_signature():
    assert check("rnnt", kernels.rnnt, cases=[lp.rnnt.generate(1, 3, 151_936, 1)]).ok
    cases = [lp.topk.generate(4, experts, 2, renormalize=True) for experts in (2, 8)]
    for some in (cases, cases[:1]):
        assert check("topk", lambda gating, k: kernels.topk(gating, k, True), cases=some).headline.startswith("OK")


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        (lp.topk.generate(32, 8, 2, renormalize=True), lambda gating: kernels.topk(gating.view(32, 8), 2, True)[::-1]),
        (
            lp.ctc.generate(16, 16, 30, 4, blank=28, ragged=True),
            lambda x, y, frames, labels: kernels.ctc(x.view(16, 16, 30).transpose(0, 1), y, frames, labels, 28),
        ),
    ],
)
def test_a_kernel_of_one_shape_is_worked_out_at_the_sizes_of_the_users_batch(case, kernel):
    report = check(case.op, kernel, cases=[case])
    assert report.headline.startswith("OK") and "took all the sizes of your batch" in str(report)


def test_the_scoring_goes_by_the_kernels_own_name_for_it():
    def kernel(gating, k, renormalize, scoring_func="softmax"):
        return (router("sigmoid") if scoring_func == "sigmoid" else kernels.topk)(gating, k, renormalize)

    assert check("topk", kernel, supports={"scoring": ["softmax", "sigmoid"]}).ok


def test_its_values_may_be_any_iterable():
    supports = {"k": (2**power for power in range(2)), "experts": {8: "a model"}.keys()}
    report = lp.check("topk", "torch-cpu", cases=[], supports=supports, isolate=False)
    assert report.nearest_supported(k=4, experts=64)["k"] == 2 and report.recheck("torch-cpu").ok
