"""Routers that fill tensors of the caller's, as vLLM's and SGLang's do."""

import json
import subprocess
import sys

import pytest
import torch

import lossprobe as lp


def route(gating, k, renormalize):
    weights, ids = gating.float().softmax(1).topk(k)
    return weights / weights.sum(1, keepdim=True) if renormalize else weights, ids


def like_vllm(topk_weights, topk_ids, token_expert_indices, gating_output, renormalize=False):
    assert (topk_weights.dtype, topk_ids.dtype, token_expert_indices.dtype) == (torch.float32, torch.int32, torch.int32)
    topk_weights[:], topk_ids[:] = route(gating_output, topk_ids.shape[1], renormalize)


def like_old_vllm(topk_weights, topk_indices, token_expert_indicies, gating_output):
    like_vllm(topk_weights, topk_indices, token_expert_indicies, gating_output)


def like_sglang(topk_weights, topk_ids, gating_output, renormalize=False, moe_softcapping=0.0, correction_bias=None):
    like_vllm(topk_weights, topk_ids, topk_ids.clone(), gating_output, renormalize)


def compiled(*arguments):
    weights, ids, source_rows, gating, renormalize = arguments
    like_vllm(weights, ids, source_rows, gating, renormalize)
    return 0  # a status


def nameless(a, b, c, d):
    like_sglang(a, b, c, d)


def outputs_last(logits, k, renormalize, out_idx, out_val):
    out_val[:], out_idx[:] = route(logits, k, renormalize)


def wide_ids(w, i, scores):
    torch.topk(scores.softmax(1), w.shape[1], out=(w, i))


def returns_them_too(topk_weights, topk_indices, token_expert_indices, gating_output, renormalize):
    like_vllm(topk_weights, topk_indices, token_expert_indices, gating_output)
    return topk_weights / topk_weights.sum(1, keepdim=True) if renormalize else topk_weights, topk_indices


@pytest.mark.parametrize(
    "kernel", [like_vllm, like_old_vllm, like_sglang, compiled, nameless, outputs_last, wide_ids, returns_them_too]
)
def test_they_are_checked_and_swept_as_they_are(kernel):
    report = lp.check("topk", kernel, quick=True, isolate=False)
    assert report.ok and "weights" in report.notes[1] and "Forward only" in report.headline, report
    table = lp.compare([lp.topk.generate(5, 16, k) for k in (1, 3, 8)], kernel, isolate=False)
    assert table.verdict.tolist() == ["match"] * 3


def test_a_registered_op_is_called_by_its_schema():
    library = torch.library.Library("lossprobe_tests", "FRAGMENT")
    library.define(
        "topk_softmax(Tensor(a!) topk_weights, Tensor(b!) topk_indices, Tensor gating_output, bool renormalize, "
        "float moe_softcapping, Tensor? correction_bias) -> ()"
    )
    library.impl("topk_softmax", like_sglang, "CPU")
    report = lp.check("topk", torch.ops.lossprobe_tests.topk_softmax, quick=True, isolate=False)
    assert report.ok and "(weights, ids, gating, renormalize)" in str(report), report


def test_they_can_be_stated_and_then_called_as_documented():
    arguments = "topk_weights", "topk_ids", "token_expert_indices", "gating_output", "renormalize"
    kernel = lp.adapt("topk", compiled, arguments=arguments)
    weights, ids = kernel(torch.tensor([[0.0, 2, 1]]), 1, True)
    assert (weights.tolist(), ids.tolist()) == ([[1.0]], [[1]])
    with pytest.raises(ValueError, match="takes weights and ids"):
        lp.adapt("topk", compiled, arguments=("weights", "gating"))


def test_an_output_that_is_added_to_or_never_written_is_wrong():
    def adds(topk_weights, topk_ids, gating_output, renormalize):  # planted: it counts on zeros
        weights, topk_ids[:] = route(gating_output, topk_ids.shape[1], renormalize)
        topk_weights += weights

    def skips_expert_0(topk_weights, topk_ids, gating_output, renormalize):  # planted: likewise
        topk_weights[:], ids = route(gating_output, topk_ids.shape[1], renormalize)
        topk_ids[ids > 0] = ids[ids > 0].int()

    for planted in (adds, skips_expert_0):
        assert lp.check("topk", planted, quick=True, isolate=False).headline.startswith("FAILED")
        assert lp.run(lp.topk.generate(4, 4, 4), planted, isolate=False).verdict == "wrong"


def test_a_flag_is_not_left_out_to_make_it_right():
    def planted(topk_weights, topk_ids, gating_output, norm=True):  # the flag is inverted
        like_sglang(topk_weights, topk_ids, gating_output, not norm)

    assert not lp.check("topk", planted, quick=True, isolate=False).ok


IGNORES_STRIDES = """
def planted(topk_weights, topk_ids, token_expert_indices, gating_output, renormalize=False):
    rows = gating_output.as_strided(gating_output.shape, (gating_output.shape[1], 1))
    weights, topk_ids[:] = rows.softmax(1).topk(topk_ids.shape[1])
    topk_weights[:] = weights / weights.sum(1, keepdim=True) if renormalize else weights
"""


@pytest.mark.whole
def test_the_input_keeps_its_strides_and_the_reproducer_allocates_the_outputs(tmp_path):
    (file := tmp_path / "router.py").write_text(IGNORES_STRIDES)
    case = lp.topk.Case(torch.tensor([[0.0, 2, 9], [0, 2, 0]])[:, :2], k=1)
    assert lp.run(case, f"{file}:planted").verdict == "wrong"
    folder = lp.check("topk", f"{file}:planted", quick=True).save(tmp_path / "report")
    finding = json.loads((folder / "findings.json").read_text())["findings"][0]
    assert (finding["cause"], finding["confirmed"]) == ("strides", True)
    file.write_text(IGNORES_STRIDES.replace("gating_output.as_strided", "gating_output.contiguous().as_strided"))
    assert subprocess.run([sys.executable, folder / finding["script"]]).returncode == 0
