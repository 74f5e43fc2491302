"""The routing reference against the routers of transformers and megatron-core, at each model's own shape."""

import bench
import pytest

import lossprobe as lp
from lossprobe.shipped import ROOT

MEGATRON = f"{ROOT}/examples/libraries/from_megatron.py:router"
MODELS = lp.topk.MODELS
NOT_IN_MEGATRON = "DeepSeek-V2", "DeepSeek-V4", "ERNIE 4.5", "LongCat-Flash"


def cases(model):
    kinds = "randn", "randn:10", "ties", "negative:8"
    biases = ("small", "offset", "negative") if MODELS[model].get("bias") else (False,)
    return [
        lp.topk.generate(32, distribution=kind, dtype=dtype, **MODELS[model] | {"bias": bias})
        for kind in kinds
        for bias in biases
        for dtype in ("float32", "float16", "bfloat16")
    ]


def assert_right(table, chooses_in_half=False):
    """A router that keeps its scores in the dtype of the logits gets wrong ids in half precision, and nothing else."""
    wrong = table[table.verdict == "wrong"]
    assert wrong.empty != chooses_in_half and "float32" not in set(wrong.dtype)
    assert not wrong[["weight_verdict", "grad_verdict"]].eq("wrong").any(axis=None)
    table = table.drop(wrong.index)
    assert table.verdict.isin(["match", "convention"]).all(), table[table.detail != ""].detail.tolist()
    assert table.grad_ratio.count() > len(table) / 2


@pytest.mark.parametrize("model", [name for name in MODELS if name != "Grok-1"])
def test_transformers(model, transformers):
    table = lp.compare(cases(model), "transformers", options={"model": model}, isolate=False)
    assert_right(table, chooses_in_half=model.startswith("DeepSeek-V4"))


@pytest.mark.parametrize("model", [name for name in MODELS if not name.startswith(NOT_IN_MEGATRON)])
def test_megatron(model):
    pytest.importorskip("megatron")
    assert_right(
        lp.compare(cases(model), MEGATRON, isolate=False),
        chooses_in_half=not model.startswith(("Mixtral", "gpt-oss", "Qwen3")),
    )


def test_megatron_scores_a_group_by_k_over_the_kept_groups():
    pytest.importorskip("megatron")
    case = lp.topk.generate(64, **MODELS["DeepSeek-V2"])
    assert lp.run(case, MEGATRON, isolate=False).verdict == "refused"
    assert lp.run(case.changed(group_top=2), MEGATRON, isolate=False).verdict == "match"


@pytest.mark.parametrize("model", ["DeepSeek-V2", "DeepSeek-V3", "DeepSeek-V4-Pro", "ERNIE 4.5 21B", "Llama 4 Scout"])
def test_a_check_clears_them(model, transformers):
    report = bench.quick("topk", "transformers", supports=model, options={"model": model})
    assert report.headline.startswith("OK") and not bench.faults(report)


def test_deepseeks_module_is_recognised_as_it_is(transformers):
    import torch
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter

    router = DeepseekV3TopkRouter(transformers.DeepseekV3Config(hidden_size=256))
    router.weight.data = torch.eye(256)
    report = bench.quick("topk", router)
    meant = bench.supports_lines(report)[0]
    assert meant == {"scoring": "sigmoid", "scale": 2.5, "groups": 8, "top_groups": 4, "group_top": 2}
    assert not report.checked and bench.quick("topk", router, supports=meant).ok
