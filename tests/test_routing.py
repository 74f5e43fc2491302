"""The reference for a router's variants, against things that share no code with it, and its judge."""

import itertools
import math
from functools import partial

import mpmath
import numpy as np
import pytest
import torch

import lossprobe as lp
from benchmarks.styles import router_in_its_own_dtype
from lossprobe.topk.kernels import torch_topk

X = np.log([[1.0, 4, 3, 2]])
GROUPED = {"scoring": "sigmoid", "groups": 2, "top_groups": 1}
V3 = lp.topk.MODELS["DeepSeek-V3"]


def run(case, kernel):
    return lp.run(case, kernel, isolate=False)


def answering(case, ids):
    """The true weights of these ids, so that only the choice is judged."""
    weights, _ = lp.reference(case).at(np.array(ids), case.renormalize)
    return run(case, lambda *_, **__: (weights, np.array(ids)))


@pytest.mark.parametrize(
    ("settings", "ids", "weights"),
    [
        ({"renormalize": True}, [1, 2], [4 / 7, 3 / 7]),
        ({"scoring": "sigmoid", "renormalize": True, "scale": 2}, [1, 2], [32 / 31, 30 / 31]),
        ({"scoring": "sigmoid", "renormalize": True, "bias": [0.5, 0, 0, 0]}, [0, 1], [5 / 13, 8 / 13]),
        ({"bias": [math.log(5), 0, 0, 0]}, [0, 1], [0.1, 0.4]),
        ({"bias": [math.log(5), 0, 0, 0], "bias_on": "logits"}, [0, 1], [5 / 14, 4 / 14]),
        (GROUPED, [1, 0], [4 / 5, 1 / 2]),
        (GROUPED | {"group_top": 2}, [2, 3], [3 / 4, 2 / 3]),
        (GROUPED | {"bias": [-1] * 4}, [2, 3], [3 / 4, 2 / 3]),
        ({"scoring": "sqrtsoftplus"}, [1, 2], np.log([5, 4]) ** 0.5),
        ({"softcap": 1}, [1, 2], np.exp([15 / 17, 4 / 5]) / np.exp([0, 15 / 17, 4 / 5, 3 / 5]).sum()),
    ],
)
def test_worked_examples(settings, ids, weights):
    exact = lp.reference(lp.topk.Case(X, 2, **settings))
    assert exact.ids.tolist() == [ids] and exact.weights[0] == pytest.approx(weights, rel=1e-14)


def test_a_worked_gradient():
    exact = lp.reference(lp.topk.Case(X, 2, True, scoring="sigmoid"))
    assert exact.gradient([0, 1, 0, 0])[0] == pytest.approx(np.array([0, 48, -60, 0]) / 961)


def by_definition(x, case):
    """One row, step by step in 50 digits."""
    z = [case.softcap * mpmath.tanh(each / case.softcap) if case.softcap else each for each in x]
    bias = [0] * len(x) if case.bias is None else case.bias.tolist()
    if case.bias_on == "logits":
        z, bias = [a + b for a, b in zip(z, bias)], [0] * len(x)
    s = {
        "softmax": [mpmath.exp(each) / mpmath.fsum(map(mpmath.exp, z)) for each in z],
        "sigmoid": [1 / (1 + mpmath.exp(-each)) for each in z],
        "sqrtsoftplus": [mpmath.sqrt(mpmath.log1p(mpmath.exp(each))) for each in z],
    }[case.scoring]
    c = [a + b for a, b in zip(s, bias)]
    top = case.group_top or (1 if case.bias is None else 2)
    groups = sorted(
        np.array_split(range(len(x)), case.groups), key=lambda group: -sum(sorted(c[e] for e in group)[-top:])
    )
    ids = sorted(itertools.chain(*groups[: case.top_groups]), key=lambda expert: -c[expert])[: case.k]
    return ids, [case.scale * s[e] / (sum(s[each] for each in ids) if case.renormalize else 1) for e in ids]


def any_variant(rng):
    groups = int(rng.choice([1, 2, 4]))
    return {
        "scoring": rng.choice(["softmax", "sigmoid", "sqrtsoftplus"]).item(),
        "renormalize": bool(rng.integers(2)),
        "bias": [False, "small", "large", "offset", "negative"][rng.integers(5)],
        "bias_on": rng.choice(["scores", "scores", "logits"]).item(),
        "groups": groups,
        "top_groups": int(rng.integers(1, groups + 1)),
        "group_top": [None, 1, 3][rng.integers(3)],
        "scale": float(rng.choice([1, 2.827, 16])),
        "softcap": float(rng.choice([0, 0, 2, 30])),
    }


@pytest.mark.parametrize("seed", range(40))
def test_weights_ids_and_gradient_equal_the_definition(seed):
    rng = np.random.default_rng(seed)
    case = lp.topk.generate(2, 12, 3, "randn:2", seed, dtype="float64", **any_variant(rng))
    exact, upstream = lp.reference(case), rng.standard_normal((2, 12))
    with mpmath.workdps(50):
        for row, x in enumerate(case.gating.tolist()):
            x = [mpmath.mpf(each) for each in x]
            ids, weights = by_definition(x, case)
            assert exact.ids[row].tolist() == ids
            assert exact.weights[row] == pytest.approx(np.array(weights, float), rel=1e-13)
            for expert in range(12):
                _, moved = by_definition([each + 1e-20 * (at == expert) for at, each in enumerate(x)], case)
                slope = sum(upstream[row, e] * (a - b) for e, a, b in zip(ids, moved, weights)) / 1e-20
                assert exact.gradient(upstream)[row, expert] == pytest.approx(float(slope), abs=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("distribution", ["randn", "randn:0.01", "randn:20", "ties", "uniform", "negative:12"])
def test_honest_routers_raise_no_alarm_on_ties_and_near_ties(distribution, dtype):
    for seed in range(25):
        variant = any_variant(np.random.default_rng(seed))
        case = lp.topk.generate(48, 32, 6, distribution, seed, dtype=dtype, **variant)
        for kernel in (torch_topk, router_in_its_own_dtype):
            trial = run(case, kernel)
            assert trial.right and "grad" in trial.parts, (variant, kernel.__name__, trial.detail)


@pytest.mark.whole
def test_with_exact_ties_just_the_possible_answers_are_accepted():
    """Against every choice of groups, and of experts inside them."""
    rng = np.random.default_rng(0)
    for _ in range(12):
        bias = rng.integers(-2, 2, 8) / 4
        case = lp.topk.Case(np.zeros((1, 8)), 2, scoring="sigmoid", bias=bias, groups=4, top_groups=2, dtype="float32")
        sums, possible = bias.reshape(4, 2).sum(1), set()
        for kept in itertools.combinations(range(4), 2):
            if sums[list(kept)].min() >= np.delete(sums, kept).max():
                experts = [2 * group + each for group in kept for each in (0, 1)]
                best = sorted(bias[experts])[-2:]
                possible |= {pair for pair in itertools.combinations(experts, 2) if sorted(bias[list(pair)]) == best}
        assert {ids for ids in itertools.combinations(range(8), 2) if answering(case, [ids]).right} == possible


def test_a_near_tie_of_groups_may_change_every_id_and_a_clear_lead_may_not():
    def case(lead, dtype="float32"):
        return lp.topk.Case([[1, 1, 0, 0]], 2, bias=[0, 0, 0.2310586 + lead, 0.2310586], dtype=dtype, **GROUPED)

    assert answering(case(1e-7), [[0, 1]]).right and answering(case(1e-7), [[2, 3]]).right
    assert not answering(case(1e-7), [[0, 2]]).right
    assert not answering(case(1e-3, "bfloat16"), [[0, 1]]).right
    assert "expert 0 is in group 0, which is not kept" in answering(case(1e-3), [[0, 1]]).detail


@pytest.mark.parametrize(("epsilon", "verdict"), [(1e-20, "match"), (1e-6, "convention"), (1e-5, "wrong")])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_an_epsilon_of_up_to_a_millionth_is_a_convention(scoring, epsilon, verdict):
    def kernel(gating, k, renormalize, scale, **variants):
        weights, ids = torch_topk(gating, k, False, **variants)
        return scale * weights / (weights.sum(1, keepdim=True) + epsilon), ids

    x = np.array([[-9, -8, -7, 3]], "float32")
    assert run(lp.topk.Case(x, 2, True, scoring=scoring, bias=[2, 2, 0, 0], scale=2.5), kernel).verdict == verdict


def test_a_padding_row_needs_only_distinct_ids_in_range():
    case = lp.topk.Case([[0, 1, 2, 3], [np.nan] * 4], 2, bias=[0.0] * 4, **GROUPED)
    assert [answering(case, [[3, 2], ids]).right for ids in ([0, 3], [1, 1])] == [True, False]
    assert "out of range" in run(case, lambda *_, **__: (np.zeros((2, 2)), np.array([[3, 2], [-1, -1]]))).detail


def test_the_bias_keeps_its_dtype_through_a_cast_a_file_and_the_call(tmp_path):
    seen = []

    def kernel(gating, k, renormalize, **variants):
        seen.append((gating.dtype, variants["bias"].dtype))
        return torch_topk(gating, k, renormalize, **variants)

    case = lp.topk.generate(**V3 | {"bias": "offset"}).cast("bfloat16").take([2, 1])
    for given in (case, lp.topk.Case(case.gating, 8, bias=torch.tensor(case.bias).bfloat16())):
        lp.save(given, tmp_path / "case.npz")
        loaded = lp.load(tmp_path / "case.npz")
        assert loaded.settings == given.settings and (loaded.bias == given.bias).all() and run(loaded, kernel).right
    assert set(seen) == {(torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16)}
    assert "only 9 distinct values" in lp.diagnose(loaded)[0] and not lp.diagnose(case)


def test_a_batch_loads_under_the_names_of_a_models_configuration():
    saved = {
        "router_logits": torch.randn(2, 3, 16).bfloat16(),
        "gate": {"e_score_correction_bias": torch.rand(1, 16), "bias": torch.ones(16)},
        "config": {"num_experts_per_tok": 4, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5},
        "scoring_func": "sigmoid",
        "scaler": {"scale": 65536.0},
        "loss_scale": 8,
    }
    case = lp.load(saved, "topk")
    assert case.variant_settings == {"scoring": "sigmoid", "bias": True, "groups": 4, "top_groups": 2, "scale": 2.5}
    assert dict(case.dtypes) == {"gating": "bfloat16", "bias": "float32"} and case.bias.max() < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"groups": 3}, "4 experts cannot be cut into 3 equal groups"),
        ({"top_groups": 2}, "top_groups must be from 1 to groups, which is 1"),
        ({"groups": 4}, "k is 2, but top_groups = 1 leaves only 1"),
        ({"groups": 2, "group_top": 3}, "group_top must be from 1 to the 2"),
        ({"bias": [0, 1]}, "there are 4 experts"),
        ({"bias": [0, np.nan, 0, 0]}, "the bias of expert 1 is nan"),
        ({"bias_on": "weights"}, "bias_on must be one of scores, logits"),
        ({"scale": "2,5"}, "scale must be a finite number, not '2,5'"),
        ({"scale": 0}, "scale must be above 0"),
        ({"softcap": -1}, "softcap must be above 0"),
    ],
)
def test_settings_that_make_no_router_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        lp.topk.Case(X, 2, **settings)


def test_a_plain_kernel_is_called_as_before_and_then_once_for_its_gradient():
    calls = []

    def kernel(*arguments, **keywords):
        calls.append((len(arguments), keywords, arguments[0].requires_grad))
        return torch_topk(*arguments)

    trial = run(lp.topk.generate(), kernel)
    assert calls == [(3, {}, False), (3, {}, True)] and len(trial.outputs) == 2 and trial.parts["grad"].ratio < 1


def test_a_gradient_that_is_a_thousandth_too_large_is_wrong():
    def planted(*arguments, **variants):
        weights, ids = torch_topk(*arguments, **variants)
        return weights + 1e-3 * (weights - weights.detach()), ids

    for model in (*lp.topk.MODELS.values(), {"softcap": 30.0}):
        assert run(lp.topk.generate(**model), planted).detail.startswith("grad["), model


@pytest.mark.parametrize("fused_path_is_right", [True, False])
def test_the_paths_for_serving_and_for_training_are_both_judged(fused_path_is_right):
    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return weights * (1 if gating.requires_grad != fused_path_is_right else 1.01), ids

    assert run(lp.topk.generate(), planted).verdict == "wrong"


def test_a_kernel_that_was_never_meant_for_backward_is_judged_forward_only():
    def strikes_out_in_place(gating, k, renormalize):
        scores = gating.softmax(1)
        weights, ids = scores.topk(k)
        scores.scatter_(1, ids, -1)
        return weights, ids

    def through_numpy(gating, k, renormalize):
        return torch_topk(torch.from_numpy(gating.numpy()), k, renormalize)

    table = lp.compare(lp.topk.generate(), [strikes_out_in_place, through_numpy], isolate=False)
    assert (table.verdict == "match").all() and (table.grad_verdict == "not-run").all()
    assert "modified by an inplace operation" in table.detail[0] and not table.detail[1]


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_a_backward_pass_that_raises_at_one_setting_costs_no_verdict_in_either_order(order):
    def divides_in_place(gating, k, renormalize):
        logs, ids = gating.log_softmax(1).topk(k)
        weights = logs.exp()
        if renormalize:
            weights /= weights.sum(1, keepdim=True)
        return weights, ids

    table = lp.compare([lp.topk.generate(renormalize=each) for each in order], [divides_in_place], isolate=False)
    assert (table.verdict == "match").all()
    assert dict(zip(order, table.grad_verdict)) == {False: "match", True: "not-run"}


def test_a_training_path_with_no_graph_is_still_judged():
    def planted(gating, k, renormalize):
        weights, ids = torch_topk(gating, k, renormalize)
        return weights.detach() * (3 if gating.requires_grad else 1), ids

    assert run(lp.topk.generate(), planted).verdict == "wrong"


@pytest.mark.parametrize(
    "extra",
    [
        {"scaler": {"scale": 65536.0}},
        {"loss_scale": torch.tensor(1024.0)},
        {"config": {"rope_scaling": {"scaling_factor": 4.0}}},
        {"bias": False},
        {"bias": np.array(True)},
        {"n_group": 0, "topk_group": 0},
        {"n_group": None},
    ],
)
def test_an_entry_that_is_off_or_only_shares_a_name_leaves_a_batch_plain(extra):
    assert lp.load({"gating": X, "k": 2} | extra, "topk").variants == {}


@pytest.mark.parametrize(
    ("key", "more", "supports"), [("gate_bias", {"scoring": "sigmoid"}, None), ("b", {}, {"bias": True})]
)
def test_an_entry_that_may_be_the_bias_is_asked_about(key, more, supports):
    saved = {"gating": torch.eye(3, 8), "k": 2, key: torch.arange(8.0), "weights": torch.ones(3, 2)} | more
    with pytest.raises(ValueError, match=f"it holds no bias, unless that is {key}. .* --key bias={key}"):
        lp.load(saved, "topk", supports=supports)
    assert lp.load(saved, "topk", supports=supports, keys={"bias": key}).bias[7] == 7
    assert lp.load(saved, "topk", supports=supports, bias=None).bias is None


def test_a_tuple_with_a_bias_is_told_how_tuples_are_read():
    with pytest.raises(ValueError, match=r"a tuple is read as \(gating, k, renormalize\)"):
        lp.load((torch.eye(3, 8), torch.ones(8)), "topk")


def test_a_batch_takes_from_supports_only_the_settings_that_it_lacks():
    lacking, full = (
        lp.load({"gating": torch.eye(256), "bias": torch.zeros(256)} | more, "topk", supports=V3)
        for more in ({}, {"k": 2})
    )
    assert (lacking.k, lacking.renormalize, full.k) == (8, True, 2)


def test_an_unknown_model_is_not_blamed_on_the_batch():
    with pytest.raises(ValueError, match=r"^unknown model 'DeepSeek'"):
        lp.load({"gating": X, "k": 2}, "topk", supports="DeepSeek")


def test_a_routers_own_scale_is_read():
    for key, scale in ("scale", 16), ("scaling_factor", 2.5), ("routed_scaling_factor", 128):
        assert lp.load({"gating": X, "k": 2, key: scale}, "topk").scale == scale
    assert lp.load({"gating": X, "k": 2}, "topk", scale=128).scale == 128


def test_a_sweep_judges_a_partial_as_it_was_set_up():
    kernels = {"scaled": partial(torch_topk, scale=2.5), "grouped": partial(torch_topk, groups=7)}
    table = lp.compare(lp.topk.generate(4, 8), kernels, isolate=False)
    assert list(table.verdict) == ["match", "not-run"]
    assert "scale = 2.5, as it was set up" in table.detail[0] and "cut into 7 equal groups" in table.detail[1]
    assert run(lp.topk.generate(), kernels["scaled"]).verdict == "match"


@pytest.mark.parametrize("options", [{"scoring_func": 0}, {"num_expert_group": 0}, {"scoring_func": "fast"}])
def test_an_option_that_is_off_or_means_something_else_leaves_the_case_plain(options):
    def kernel(gating, k, renormalize, scoring_func=0, num_expert_group=0):
        return torch_topk(gating, k, renormalize)

    assert lp.run(lp.topk.generate(), kernel, options=options, isolate=False).verdict == "match"
