import os
import pickle
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import kernels
import pandas as pd
import pytest

import lossprobe as lp
from lossprobe.shipped import ROOT

CASES = [lp.ctc.generate(2, 300, 50, 20, kind, seed) for kind in ("randn", "peaked") for seed in range(3)]


def test_one_row_per_case_and_backend_with_no_arrays():
    table = lp.compare(CASES, {"a": "torch-cpu", "b": kernels.ctc}, isolate=False)
    assert table[["case", "backend"]].values.tolist() == [[case, name] for case in range(6) for name in "ab"]
    assert table.distribution[0] == "randn" and (table.grad_error <= table.grad_budget).all()
    assert len(pickle.dumps(table)) < 20_000


def test_pairs_show_the_gap_that_a_convention_explains():
    backends = {"plain": "torch-cpu", "softmax": lambda x, *rest: kernels.ctc(x.log_softmax(2), *rest)}
    pairs = lp.compare(CASES[::3], backends, pairs=True, isolate=False).query("against == 'softmax'")
    assert pairs.verdict.tolist() == ["convention", "match"]
    assert pairs.loss_error.iloc[0] > 1000 and pairs.loss_ratio.iloc[1] < 1 and pairs.grad_ratio.iloc[1] < 1


def test_a_sum_and_a_mean_are_both_right_and_far_apart():
    backends = [lambda *given: kernels.ctc(*given).sum(), lambda *given: kernels.ctc(*given).mean()]
    table = lp.compare(CASES[3], backends, pairs=True, isolate=False)
    assert set(table.verdict) == {"convention"} and table.loss_ratio[2] > 1000


def test_a_heatmap_keeps_pairs_out_of_a_backends_panel():
    def drawn(rows, **places):
        figure = lp.plots.heatmap(rows, "loss_ratio", x="seed", y="classes", **places)
        return [[text.get_text().replace("\n", " ") for text in axes.texts] for axes in figure.axes[:-1]]

    backends = {"a": kernels.ctc, "b": lambda *given: 2 * kernels.ctc(*given)}  # the second is planted
    table = lp.compare(CASES[3], backends, pairs=True, isolate=False)
    exact, pairs = table[table.against == "reference"], table[table.against != "reference"]
    assert drawn(table, row="backend") == drawn(exact, row="backend") and float(drawn(table, row="backend")[0][0]) < 1
    ((gap, label),) = drawn(pairs, row="backend")
    assert float(gap) > 1000 and label == "a against b"
    assert drawn(table, row="backend", col="against")[1] == [gap, "a"]


def test_supports_leaves_out_cases_and_a_gradient():
    def kernel(*given):  # its gradient is planted
        return kernels.scale_gradient(kernels.ctc(*given), 2)

    cases = [lp.ctc.generate(classes=classes) for classes in (10, 11)]
    table = lp.compare(cases, kernel, supports={"classes": 10, "gradient": False}, isolate=False)
    assert table.verdict.tolist() == ["match", "not-run"] and table.obstacle[1] == "outside"
    assert lp.compare(cases, kernel, isolate=False).verdict.tolist() == ["wrong"] * 2


def test_cases_are_made_one_at_a_time_and_let_go():
    made = []

    def cases():
        for seed in range(6):
            assert sum(reference() is not None for reference in made) <= 2
            made.append(weakref.ref(case := lp.ctc.generate(seed=seed)))
            yield case

    assert len(lp.compare(cases(), "torch-cpu")) == 6


def test_a_case_too_large_costs_one_row():
    huge = partial(lp.ctc.generate, 1000, 10**6, 10**4)
    with pytest.raises(MemoryError, match=r"would need about [\d,.]+ GiB"):
        huge()
    table = lp.compare([huge, CASES[0]], "torch-cpu")
    assert table.verdict.tolist() == ["not-run", "match"] and table.frames[0] == 10**6 and "GiB" in table.detail[0]


def test_a_lattice_too_large_for_a_backend_is_refused_before_it_runs():
    case = lp.ctc.generate(1, 2_000_000, 3, 900_000, "uniform")
    assert "would need about" in lp.compare(case, "torch-cpu").detail[0]


def test_an_interrupt_keeps_the_finished_rows():
    def kernel(*given):
        if len(calls := calls_made + [1]) > 2:
            raise KeyboardInterrupt
        calls_made[:] = calls
        return kernels.ctc(*given)

    calls_made = []
    with pytest.warns(UserWarning, match="interrupted"):
        table = lp.compare(CASES, kernel, isolate=False)
    assert table.verdict.tolist() == ["match"] * 2 and table.attrs["interrupted"]


def same_as_serial(executor, light):
    cases = [*CASES, lp.ctc.real_emissions()[0], partial(lp.ctc.generate, seed=9)]
    backends = {"torch": "torch-cpu", "planted": light(lambda x, *_: -x.sum((0, 2)))}
    remote, serial = (lp.compare(cases, backends, executor=each).drop(columns="seconds") for each in (executor, None))
    pd.testing.assert_frame_equal(remote, serial)
    assert set(remote.verdict) == {"match", "wrong"}


@pytest.mark.whole
def test_threads_give_the_serial_table_and_generated_cases_travel_as_recipes(light):
    sizes = []

    class Measuring(ThreadPoolExecutor):
        def submit(self, *arguments):
            sizes.append(len(pickle.dumps(arguments[1].source)))
            return super().submit(*arguments)

    with Measuring(2) as executor:
        same_as_serial(executor, light)
    assert max(sizes[:6]) < 1000 < CASES[0].log_probs.nbytes / 100


@pytest.mark.whole
def test_a_dask_cluster_gives_the_serial_table(light):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        same_as_serial(client.get_executor(), light)


@pytest.mark.whole
def test_compiled_code_is_cached_from_an_install_that_cannot_be_written(tmp_path):
    shutil.copytree(ROOT / "lossprobe", tmp_path / "lossprobe", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()  # unlike a file mode, this stops the superuser too
    code = (
        "import lossprobe as lp; lp.reference(lp.rnnt.generate()); from lossprobe.rnnt.reference import _lattice;"
        "print(len(_lattice.stats.cache_hits))"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path)}
    run = partial(subprocess.check_output, [sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert [run(), run()] == [b"0\n", b"1\n"]


def test_a_device_that_no_backend_uses_is_pointed_out():
    with pytest.warns(UserWarning, match="nothing runs on device 'cdua': torch-cpu runs on cpu"):
        lp.compare(lp.topk.generate(), ["torch-cpu"], device="cdua")
