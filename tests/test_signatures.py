"""A different signature is not a bug, and working it out hides none."""

import functools
import itertools
import re

import bench
import kernels
import pytest
import torch
import torch.nn.functional as F
from bench import causes

import lossprobe as lp
from lossprobe import cli

CTC = "log_probs", "targets", "input_lengths", "target_lengths"


def quick(op, kernel, **more):
    return lp.check(op, kernel, isolate=False, **{"cases": [], **more})


def pasted(report, kernel):
    """What the report's `lp.adapt` line gives."""
    return eval(re.search(r"lp\.adapt\(.*\)", str(report))[0], {"lp": lp, "kernel": kernel})


def strict_ctc(layout, scores, targets, integers, blank):
    """It takes nothing but this one signature."""

    def kernel(x, y, frames, labels):
        assert y.dim() == (1 if targets == "concatenated" else 2) and y.dtype == frames.dtype == getattr(
            torch, integers
        )
        x = x.transpose(0, 1) if layout == "batch-first" else x
        return kernels.ctc(x.log_softmax(2) if scores == "logits" else x, y, frames, labels, blank % x.shape[2])

    return kernel


FORMS = ("time-first", "batch-first"), ("log-probs", "logits"), ("padded", "concatenated"), ("int32", "int64"), (0, -1)


@pytest.mark.parametrize("form", list(itertools.product(*FORMS)), ids=str)
def test_every_usual_ctc_signature_is_worked_out_by_check_and_by_compare(form):
    layout, scores, targets, integers, blank = form
    report = quick("ctc", kernel := strict_ctc(*form))
    assert report.headline.startswith("OK")
    assert f"{scores}, the {layout[:-6]} axis first, {targets} targets and {integers} integers" in str(report)
    assert f"always uses the {'last' if blank else 'first'} class as the blank" in str(report)
    case = lp.ctc.generate(ragged=True, blank=blank % 10)
    assert lp.compare(case, [kernel, pasted(report, kernel)], isolate=False).verdict.tolist() == ["match"] * 2


def on_log_probs(log_probs, targets, frames, labels, blank):
    """A transducer that applies no softmax, and returns its own gradient, time first."""
    x = log_probs.detach().transpose(0, 1).double().requires_grad_()
    losses = []
    for scores, target, last, count in zip(x.clamp(min=-1e30), targets.tolist(), frames.tolist(), labels.tolist()):
        alpha = {(0, 0): scores.new_zeros(())}
        for t, u in list(itertools.product(range(last), range(count + 1)))[1:]:
            ways = [alpha[t - 1, u] + scores[t - 1, u, blank]] if t else []
            ways += [alpha[t, u - 1] + scores[t, u - 1, target[u - 1]]] if u else []
            alpha[t, u] = torch.stack(ways).logsumexp(0)
        losses.append(-alpha[last - 1, count] - scores[last - 1, count, blank])
    loss = torch.stack(losses)
    return loss.detach().float(), torch.autograd.grad(loss.sum(), x)[0].transpose(0, 1).float()


@pytest.mark.whole
def test_a_transducer_on_log_probs_is_judged_through_the_softmax_and_so_is_its_script():
    report = bench.quick("rnnt", on_log_probs)
    assert report.ok and "log-probs, the time axis first" in str(report)

    def planted(*arguments):
        loss, grad = on_log_probs(*arguments)
        return loss, grad * 1.01

    report = bench.quick("rnnt", planted, cases=[])
    assert causes(report) == ["gradient-scale"]
    bench.run_script(report, report.findings[0], on_log_probs)
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], planted)


def test_log_probs_reach_such_a_transducer_unchanged_and_logits_get_a_softmax_that_is_named():
    seen, logits = [], torch.randn(2, 13, 3, 6)

    def kernel(x, *rest):
        seen.append(x.detach().clone().transpose(0, 1))
        return on_log_probs(x, *rest)

    batch = {"targets": [[1, 2], [3, 4]], "target_lengths": [2, 2], "blank": 0}
    report = quick("rnnt", kernel, cases=[lp.load(batch | {"log_probs": logits.log_softmax(3)}, "rnnt")])
    assert "softmax" not in report.headline and any(x.equal(logits.log_softmax(3)) for x in seen)
    assert "log-softmax" in quick("rnnt", kernel, cases=[lp.load(batch | {"logits": logits}, "rnnt")]).headline
    mistaken = quick("rnnt", kernel, cases=[lp.load(batch | {"log_probs": logits}, "rnnt")])
    assert mistaken.headline.startswith("CHECK YOUR CALL: log_probs are not normalised")


def by_names(labels, log_probs, label_length, logit_length, reduction="none", blank_index=0):
    return F.ctc_loss(log_probs, labels, logit_length, label_length, blank_index, reduction)


def with_another_fifth(x, y, frames, labels, zero_infinity=False):
    return kernels.ctc(x, y, frames, labels, 0, zero_infinity=bool(zero_infinity))


def flat_memory(x, y, frames, labels, blank):
    return kernels.ctc(x, y.flatten()[: labels.sum()], frames, labels, blank)


def mixed_integers(x, y, frames, labels, blank):
    assert (y.dtype, frames.dtype) == (torch.int64, torch.int32)
    return kernels.ctc(x, y, frames, labels, blank)


def dense(gating, k, renormalize):
    weights, ids = kernels.topk(gating, k, renormalize)
    return torch.zeros_like(gating).scatter(1, ids, weights), ids


def masked(*arguments):
    weights, ids = dense(*arguments)
    return weights, torch.zeros_like(weights).scatter(1, ids, 1)


@pytest.mark.parametrize(
    ("op", "kernel", "words"),
    [
        ("ctc", F.ctc_loss, "It sums or averages its losses"),
        ("ctc", torch.nn.CTCLoss(), "always uses the first class as the blank"),
        ("ctc", torch.nn.CTCLoss(28, "sum"), "always uses blank = 28"),
        ("ctc", functools.partial(F.ctc_loss, blank=3), "always uses blank = 3"),
        ("ctc", lambda *given: torch.nn.CTCLoss()(*given), "always uses the first class as the blank"),
        ("ctc", lambda x, y, frames, labels: kernels.ctc(x, y, frames, labels, 2), "always uses blank = 2"),
        ("ctc", by_names, "(targets, log_probs, target_lengths, input_lengths, blank)"),
        ("ctc", lambda x, y, a, b: kernels.ctc(x, y, b, a, 0), "(log_probs, targets, target_lengths, input_lengths)"),
        (
            "ctc",
            lambda hs_pad, hlens, ys_pad, ys_lens: kernels.ctc(hs_pad, ys_pad, hlens, ys_lens, 0),
            "(log_probs, input_lengths, targets,",
        ),
        ("ctc", lambda *given: kernels.ctc(*given)[:, None], "It was called with"),
        ("ctc", with_another_fifth, "always uses the first class as the blank"),
        ("ctc", flat_memory, "concatenated targets"),
        ("ctc", mixed_integers, "int64 targets"),
        ("ctc", lambda *given: kernels.ctc(*given).sum(0, keepdim=True), "It sums or averages its losses"),
        ("ctc", lambda *given: {"frames": 7, "loss": kernels.ctc(*given)}, "returns (something else, loss)"),
        ("ctc", lambda *given: (kernels.ctc(*given).sum(), torch.ones(())), "returns (loss, something else)"),
        ("ctc", lambda x, *rest: (kernels.ctc(x, *rest), x.log_softmax(2)), "returns (loss, something else)"),
        ("topk", lambda *given: kernels.topk(*given)[::-1], "returns (ids, weights)"),
        ("topk", lambda *given: (*kernels.topk(*given), "text"), "returns (weights, ids, something else)"),
        ("topk", masked, "returns (weights, mask)"),
        ("topk", dense, "returns (dense, ids)"),
        ("topk", lambda gating, k: kernels.topk(gating, k, True), "always uses renormalize = True"),
        (
            "topk",
            lambda gating, k, order="best first": kernels.topk(gating, k, False),
            "always uses renormalize = False",
        ),
        (
            "topk",
            lambda gating, *, renormalize, top_k: kernels.topk(gating, top_k, renormalize),
            "(gating, renormalize, k)",
        ),
        ("topk", lambda gating: kernels.topk(gating, 4, True), "always uses k = 4 and renormalize = True"),
    ],
)
def test_a_right_kernel_is_ok_and_the_report_says_how_it_was_called(op, kernel, words):
    report = bench.quick(op, kernel)
    assert report.headline.startswith("OK") and words in str(report)


def test_torchaudio_as_it_is(needs):
    needs("rnnt", "torchaudio-cpu")
    from torchaudio import functional, transforms

    unfused = functools.partial(functional.rnnt_loss, fused_log_softmax=False)
    for kernel, words in (
        (functional.rnnt_loss, "logits"),
        (transforms.RNNTLoss(), "the last class as the blank"),
        (unfused, "judged with fused_log_softmax = False"),
    ):
        report = bench.quick("rnnt", kernel)
        assert report.headline.startswith("OK") and words in str(report)


def test_warprnnt_numba_with_its_defaults():
    report = quick("rnnt", pytest.importorskip("warprnnt_numba").RNNTLossNumba())
    assert report.headline.startswith("OK") and [finding.cause for finding in report.findings] == ["reduction"]


def test_mixtrals_router_as_it_is(transformers):
    from transformers.models.mixtral import modeling_mixtral as mixtral

    router = mixtral.MixtralTopKRouter(mixtral.MixtralConfig(hidden_size=8))
    router.weight.data = torch.eye(8)  # so that its input is its logits
    report = lp.check("topk", router, isolate=False)
    assert report.headline.startswith("OK") and "always uses 8 experts, k = 2 and renormalize = True" in str(report)


def faulty_when_padded(x, y, frames, labels, blank):
    return kernels.ctc(x, y, frames, labels, blank) * (1 + (y.dim() == 2) * (labels < y.shape[-1]))


def softmax_term_left_out(x, *rest):
    log_probs = x - x.logsumexp(3, keepdim=True).detach()
    loss, grad = on_log_probs(log_probs.transpose(0, 1), *rest)
    return loss, grad.transpose(0, 1)


@pytest.mark.parametrize(
    ("op", "planted"),
    [
        ("ctc", faulty_when_padded),
        ("ctc", lambda x, y, frames, labels, blank: kernels.ctc(x, y, frames, labels, 0)),
        ("ctc", lambda x, y, frames, labels, *_: kernels.ctc(x, y, frames, labels, 0)),
        ("ctc", lambda *given: kernels.ctc(*given)[:1]),
        ("ctc", lambda *given: (kernels.ctc(*given).detach(), given[0].transpose(0, 1))),
        ("ctc", functools.partial(lambda *given, blank_id: kernels.ctc(*given[:4], 0), blank_id=4)),
        ("topk", functools.partial(lambda gating, renormalize: kernels.topk(gating, 2, False), renormalize=True)),
        ("rnnt", softmax_term_left_out),
        ("topk", lambda gating, k, renormalize=False: kernels.topk(gating, k, False)),
        ("topk", lambda *given: (masked(*given)[0], given[0] > 0)),
    ],
)
def test_a_planted_fault_is_not_taken_for_a_signature(op, planted):
    assert bench.quick(op, planted).headline.startswith("FAILED")


def test_a_kernel_that_cannot_be_called_gets_what_was_passed_its_traceback_and_a_line():
    def kernel(x, y, frames, labels, blank):
        return {}["relative"]

    report = quick("ctc", kernel)
    assert not report.checked and not report.findings and report.headline.startswith("NOT CHECKED")
    for words in ("log_probs: float32 of shape [9, 3, 7]", 'File "test_signatures.py"', '{}["relative"]'):
        assert words in str(report)
    assert __file__ not in str(report) and "<pre" in report._repr_html_()
    assert quick("ctc", pasted(report, kernels.ctc)).ok


def test_wrong_under_every_guess_accuses_nobody_until_the_signature_is_stated():
    def planted(x, y, frames, labels):
        return 3 * kernels.ctc(x, y, frames, labels, 0)

    report = quick("ctc", planted)
    assert not report.checked and "wrong under every usual signature" in report.headline
    assert quick("ctc", pasted(report, planted)).headline.startswith("FAILED")


@pytest.mark.parametrize(
    "slip",
    [
        lambda x, frames: (x.log_softmax(2), frames - 1),
        lambda x, frames: (x.log_softmax(1), frames),
        lambda x, frames: (x.softmax(2).log_softmax(2), frames),
    ],
)
@pytest.mark.whole
def test_a_large_slip_in_another_signature_fails_if_the_scores_parameter_says_what_they_are(slip):
    def planted(logits, y, frames, counts):
        log_probs, frames = slip(logits, frames)
        return kernels.ctc(log_probs.transpose(0, 1), y, frames, counts, 0)

    report = quick("ctc", planted)
    assert report.verdict == "FAILED" and "batch axis first" in str(report) and "no usual signature" in report.headline
    assert lp.run(lp.ctc.generate(), planted, isolate=False).verdict == "wrong"


def test_a_kernel_that_may_want_probabilities_is_not_accused():
    def kernel(probs, y, frames, counts):
        return kernels.ctc(probs.abs().log().transpose(0, 1), y, frames, counts, 0)

    assert quick("ctc", kernel).verdict == "NOT CHECKED"
    trial = lp.run(lp.ctc.generate(), kernel, isolate=False)
    assert trial.verdict == "not-run" and "wrong under every usual signature" in trial.detail


def test_a_sweep_says_what_it_worked_out_and_leaves_out_what_a_built_in_setting_rules_out():
    cases = [lp.ctc.generate(classes=classes, blank=blank) for classes, blank in ((10, 9), (10, 0), (30, 29), (30, 9))]
    table = lp.compare(cases, strict_ctc("batch-first", "logits", "padded", "int32", -1), isolate=False)
    assert table.verdict.tolist() == ["match", "not-run"] * 2
    assert "layout='batch-first'" in table.detail[0] and table.detail[1] == "it has blank = -1 built in"


def test_a_sweep_finds_a_built_in_setting_that_only_its_case_shows():
    def kernel(x, y, frames, counts):
        return kernels.ctc(x, y, frames, counts, 28)

    assert lp.run(lp.ctc.generate(classes=40, blank=28), kernel, isolate=False).verdict == "match"


def test_a_sweep_reads_other_outputs():
    keras = lambda *arguments: kernels.ctc(*arguments)[:, None]  # noqa: E731
    assert lp.run(lp.ctc.generate(), keras, isolate=False).verdict == "match"
    ids_first = lambda gating, k: gating.softmax(1).topk(k)[::-1]  # noqa: E731
    assert lp.run(lp.topk.generate(), ids_first, isolate=False).verdict == "match"


def test_a_sweep_excuses_no_kernel_against_the_name_of_its_parameter():
    def planted(logits, targets, frames, labels, blank):  # it lacks its softmax
        loss, grad = on_log_probs(logits.transpose(0, 1), targets, frames, labels, blank)
        return loss, grad.transpose(0, 1)

    trial = lp.run(lp.rnnt.generate(2, 5, 4, 2), planted, isolate=False)
    assert trial.verdict == "wrong" and "against its parameters' names" in trial.detail


def test_what_adapt_states_is_not_second_guessed():
    assert not quick("ctc", lp.adapt("ctc", kernels.ctc, layout="batch-first")).ok
    assert not quick("ctc", lp.adapt("ctc", flat_memory, targets="padded"), cases=[lp.ctc.generate(ragged=True)]).ok
    raw, normalising = lp.ctc.generate(distribution="randn"), strict_ctc("time-first", "logits", "padded", "int32", 0)
    on_logits = functools.partial(lp.adapt, "ctc", scores="logits")
    table = lp.compare(raw, [on_logits(normalising, arguments=CTC), on_logits(kernels.ctc)], isolate=False)
    assert table.verdict.tolist() == ["match", "wrong"]


def test_an_adapted_kernel_can_be_called_directly():
    case = lp.ctc.generate(ragged=True)
    kernel = strict_ctc("batch-first", "logits", "concatenated", "int64", 0)
    adapted = lp.adapt("ctc", kernel, arguments=CTC, layout="batch-first", targets="concatenated", integers=torch.int64)
    assert adapted(*map(torch.tensor, case.arguments.values())).tolist() == pytest.approx(lp.reference(case).loss)


@pytest.mark.whole
def test_an_adapted_kernel_in_a_file_runs_in_a_child_and_its_script_calls_the_function_itself(tmp_path, capsys):
    (tmp_path / "theirs.py").write_text(
        "import torch, lossprobe as lp\n"
        "def planted(y, x, frames, labels):\n"
        "    return 1.5 * torch.nn.functional.ctc_loss(x.transpose(0, 1), y, frames, labels, reduction='none')\n"
        "order = 'targets', 'log_probs', 'input_lengths', 'target_lengths'\n"
        "kernel = lp.adapt('ctc', planted, arguments=order, layout='batch-first')\n"
    )
    lp.save(lp.ctc.generate(), tmp_path / "case.npz")
    words = [
        "check",
        "ctc",
        f"{tmp_path}/theirs.py:kernel",
        "--case",
        f"{tmp_path}/case.npz",
        "--out",
        f"{tmp_path}/out",
    ]
    assert cli.main(words) == 1
    script = next((tmp_path / "out").glob("repro_*.py")).read_text()
    assert (
        script.startswith("# This is a reproducer") and "kernel(targets, swapped(x.clone()), input_lengths," in script
    )


@pytest.mark.parametrize(
    ("op", "keywords", "words"),
    [
        ("ctc", {"layout": "NTC"}, "layout must be 'time-first' or 'batch-first'"),
        ("topk", {"layout": "batch-first"}, "no choice of layout"),
        ("ctc", {"arguments": CTC[:3]}, "lacks target_lengths"),
        ("ctc", {"arguments": (*CTC, "blnk")}, "names 'blnk'"),
        ("ctc", {"arguments": (*CTC, "targets")}, "targets twice"),
        ("ctc", {"integers": "float32"}, "'int32' or 'int64'"),
        ("topk", {"returns": ("weights", None)}, "'weights' and 'ids'"),
    ],
)
def test_a_statement_that_makes_no_sense_is_refused_at_once(op, keywords, words):
    with pytest.raises(ValueError, match=words):
        lp.adapt(op, kernels.ctc, **keywords)


def test_a_kernel_that_was_adapted_for_another_operation_is_refused():
    with pytest.raises(ValueError, match="adapted for ctc"):
        quick("rnnt", lp.adapt("ctc", kernels.ctc))


def test_a_reduced_loss_with_its_own_gradient_in_another_layout_gets_a_script_that_can_pass():
    def with_factor(factor):
        def kernel(x, *rest):
            loss = kernels.ctc(x.transpose(0, 1), *rest).sum()
            return loss.detach(), factor * torch.autograd.grad(loss, x)[0]

        return kernel

    report = quick("ctc", with_factor(2))
    bench.run_script(report, report.findings[0], with_factor(1))
    with pytest.raises(AssertionError, match="observed"):
        bench.run_script(report, report.findings[0], with_factor(2))


def test_lengths_that_are_named_are_not_swapped_to_excuse_a_kernel():
    def planted(log_probs, targets, input_lengths, target_lengths, blank):
        return kernels.ctc(log_probs, targets, target_lengths, input_lengths, blank)

    assert not quick("ctc", planted).ok


def test_a_kernel_that_misreads_the_documented_input_in_silence_is_ok_only_with_that_proviso():
    assert bench.first_sentence(quick("ctc", flat_memory)).endswith("but only if it is given concatenated targets")


def test_a_wrong_guess_costs_no_option():
    def wrapper(*given, **options):
        return (lambda x, y, frames, labels, reduction="mean": F.ctc_loss(x, y, frames, labels, 0, reduction))(
            *given, **options
        )

    report = quick("ctc", wrapper, options={"reduction": "none"})
    assert report.ok and not report.findings and "does not take" not in str(report)


def test_a_packed_kernel_can_be_adapted_too():
    from examples.rnnt_packed import rnnt_loss

    order = "logits", "targets", "target_lengths", "logit_lengths", "blank"
    inner = lp.adapt(
        "rnnt", lambda x, y, labels, frames, blank: rnnt_loss(x, y, frames, labels, blank), arguments=order
    )
    assert lp.run(lp.rnnt.generate(ragged=True), lp.rnnt.packed(inner), isolate=False).verdict == "match"


@pytest.mark.whole
def test_advice_needs_no_kernel_that_can_be_called():
    report = quick("ctc", lambda *_: {}["typo"], cases=[lp.ctc.generate(1, 2, 5, 4)])
    assert not report.checked and "too few frames" in report.advice[0]


def test_a_ctc_kernel_on_logits_must_have_the_softmaxs_term_in_its_gradient():
    def planted(x, *rest):
        log_probs = x.detach().log_softmax(2).requires_grad_()
        loss = kernels.ctc(log_probs, *rest)
        (grad,) = torch.autograd.grad(loss.sum(), log_probs)
        return loss.detach(), grad - log_probs.detach().exp()

    report = bench.quick("ctc", planted)
    assert causes(report) == ["hidden-softmax"] and "lacks that softmax's term" in report.headline
    bench.run_script(report, report.findings[0], lambda x, *rest: kernels.ctc(x.log_softmax(2), *rest))


def test_a_wrong_reduced_loss_is_held_to_the_reduction_that_it_has_elsewhere():
    def planted(x, targets, frames, labels):
        return (kernels.ctc(x, targets, frames, labels, 0) / targets.shape[1]).mean()

    report = bench.quick("ctc", planted)
    bench.run_script(report, bench.faults(report)[0], torch.nn.CTCLoss())


@pytest.mark.parametrize(
    ("op", "kernel", "meant"),
    [
        ("ctc", lambda gating, k, renormalize: gating.softmax(1).topk(k), "topk"),
        ("rnnt", lambda router_logits, top_k: router_logits.softmax(1).topk(top_k), "topk"),
        ("topk", lambda log_probs, targets, input_lengths, target_lengths: log_probs[:, :, 0], "ctc"),
    ],
)
def test_a_kernel_of_another_operation_is_told_to_set_op(op, kernel, meant):
    assert f'set `op` to "{meant}"' in bench.quick(op, kernel).headline


def test_a_typo_in_the_body_is_shown_with_its_line():
    def typo(gating, k, renormalize):
        return gating.sofmax(1).topk(k)

    headline = bench.quick("topk", typo).headline
    assert "`return gating.sofmax(1).topk(k)`" in headline and "usual signature" not in headline


def test_a_setting_reaches_a_kernel_through_its_kwargs():
    def check(kernel, **supports):
        return lp.check("ctc", kernel, quick=True, isolate=False, supports=supports)

    def forwards(log_probs, targets, input_lengths, target_lengths, **options):
        return torch.nn.functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, **options)

    def ignores(log_probs, targets, input_lengths, target_lengths, **options):
        return forwards(log_probs, targets, input_lengths, target_lengths)

    def refuses(log_probs, targets, input_lengths, target_lengths, **options):
        return forwards(log_probs, targets, input_lengths, target_lengths, blank=0, **options)

    def planted(log_probs, *rest, blank):  # the gradient is doubled for another blank
        loss = forwards(log_probs, *rest, blank=blank)
        return 2 * loss - loss.detach() if blank else loss

    report = check(forwards)
    assert report.ok and "always uses" not in str(report) and "other values of blank" in report.covered
    assert check(lambda x, targets, frames, labels, **kw: planted(x, targets, frames, labels, **kw)).verdict == "FAILED"
    for fixed in (ignores, refuses, functools.partial(forwards, blank=0)):
        assert (report := check(fixed)).ok and "always uses the first class" in str(report)
    assert check(forwards, blank=[0, -1]).ok and check(ignores, blank=[0, -1]).verdict == "FAILED"


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("topk", lambda gating, k, **ignored: gating.softmax(1).topk(k)),
        ("topk", lambda gating, k, **ignored: (gating.topk(k)[0].softmax(1), gating.topk(k)[1])),
        ("cross_entropy", lambda logits, targets, **more: torch.nn.functional.cross_entropy(logits, targets, **more)),
        ("cross_entropy", lambda logits, targets, **ignored: torch.nn.functional.cross_entropy(logits, targets)),
    ],
)
def test_a_right_kernel_passes_whether_or_not_it_reads_its_kwargs(op, kernel):
    assert lp.check(op, kernel, quick=True, isolate=False).ok
