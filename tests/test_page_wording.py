"""The headline and picture of a page, computed from a stored table by the notebook's own cells tagged "conclusion".

data/tables/README.md says where each table was measured. A table that a test has altered is called constructed.
"""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lossprobe import page, plots, shipped

TABLES = Path(__file__).parent / "data" / "tables"
OUR_TERMS = r"\b(budget|probe|hazard|ratio|match|convention|ordinary|backend)"
INVESTIGATIONS = "01_ctc_backends", "02_ctc_edge_cases", "03_ctc_k2", "04_rnnt", "05_topk_softmax", "09_cross_entropy"


def stored(name, machine="cpu"):
    return pd.read_csv(TABLES / f"{name}.{machine}.csv.gz")


def cells_of(name):
    return json.loads(shipped.notebooks()[name].read_text())["cells"]


def conclude(name, table):
    """The variables of the concluding cells, once the rules for every headline and picture have been asserted."""
    names = {"table": table, "np": np, "pd": pd, "page": page, "heatmap": plots.heatmap}
    for cell in cells_of(name):
        if "conclusion" in cell["metadata"].get("tags", []):
            exec("".join(cell["source"]), names)
    headline, figure = names["headline"], names["figure"]
    assert len(headline.split()) <= 40 and not re.search(OUR_TERMS, headline, re.IGNORECASE), headline
    if figure:
        assert figure.get_figwidth() <= 5.5 and figure.get_figheight() <= 4 and figure.caption
        figure.savefig(io.BytesIO(), dpi=20)
    return names


def named_in(headline, words):
    """The backends in those sentences that hold the words."""
    sentences = [each for each in re.split(r"(?<=\.) (?=[A-Z`])", headline) if words in each]
    return set(re.findall("`(.*?)`", " ".join(sentences)))


def with_fault(table, rows, part="loss", verdict="wrong"):
    """A constructed table, in which these rows fail."""
    table = table.copy()
    table.loc[rows, ["verdict", f"{part}_verdict", f"{part}_ratio", "detail"]] = verdict, verdict, 50.0, "constructed"
    return table


def without_results(table, rows):
    """A constructed table, in which these rows did not run."""
    table = table.copy()
    table.loc[rows, table.filter(regex="verdict$").columns] = "not-run"
    table.loc[rows, table.filter(regex="_(ratio|error)$").columns] = np.nan
    return table


def with_copies(table, originals):
    """A constructed table, in which each of these backends has the rows of another."""
    copies = [table[table.backend == original].assign(backend=name) for name, original in originals.items()]
    return pd.concat([table[~table.backend.isin(originals)], *copies], ignore_index=True)


@pytest.mark.parametrize("name", INVESTIGATIONS)
def test_nobody_is_cleared_if_nothing_ran(name):
    table = stored(name)
    headline = conclude(name, without_results(table, table.index))["headline"]
    assert not re.search("right|wrong|Yes|agree", headline)


@pytest.mark.parametrize("verdict", ["wrong", "crash"])
@pytest.mark.parametrize("name", INVESTIGATIONS)
def test_nobody_is_cleared_if_everything_that_ran_failed(name, verdict):
    table = stored(name)
    constructed = with_fault(table, table.verdict != "not-run", "grad", verdict)
    assert not re.search("right|Yes|agree|No fault", conclude(name, constructed)["headline"])


def test_01_says_who_is_right_and_leaves_cudnn_open_without_a_gpu():
    said = conclude("01_ctc_backends", stored("01_ctc_backends"))
    assert said["headline"].startswith("`torch-cpu` and `optax` are right") and "script" not in said["headline"]
    assert named_in(said["headline"], "softmax") == {"optax"} and "neither clears nor accuses" in said["story"]


def test_01_leads_with_a_constructed_fault():
    table = stored("01_ctc_backends")
    constructed = with_fault(table, (table.backend == "optax") & (table.section == "real"), "grad")
    headline = conclude("01_ctc_backends", constructed)["headline"]
    assert headline.startswith("`optax`") and named_in(headline, "wrong gradients") == {"optax"}
    assert named_in(headline, "right") == {"torch-cpu"}


def test_01_clears_cudnn_which_applies_a_softmax():
    said = conclude("01_ctc_backends", stored("01_ctc_backends", "gpu"))
    assert named_in(said["headline"], "right") == {"torch-cpu", "torch-cuda", "torch-cudnn", "optax"}
    assert named_in(said["headline"], "softmax") == {"torch-cudnn", "optax"} and "mistaken" in said["story"]


@pytest.mark.parametrize("others", [{}, {"torch-cpu@old": "torch-cpu", "torch-cudnn@old": "torch-cudnn"}])
def test_02_accuses_cudnn_alone_also_beside_a_constructed_second_torch(others):
    table = stored("02_ctc_edge_cases", "gpu")
    headline = conclude("02_ctc_edge_cases", with_copies(table, others))["headline"]
    assert headline.startswith(
        "`torch-cudnn` gives a wrong loss on empty targets, and a wrong gradient on infeasible targets and padded"
    )
    assert named_in(headline, "wrong") == {name for name in ("torch-cudnn", *others) if "cudnn" in name}
    assert named_in(headline, "right") - set(others) == {"torch-cpu", "torch-cuda", "optax"}


def test_02_clears_k2_and_says_who_gives_nan():
    table = stored("02_ctc_edge_cases")
    headline = conclude("02_ctc_edge_cases", table)["headline"]
    assert named_in(headline, "right on empty targets") == {"torch-cpu", "optax", "k2"}
    assert named_in(headline, "NaN") == {"torch-cpu", "optax"}
    assert set(table.backend[table.edge == "hazard: invalid label"]) == {"torch-cpu", "optax", "k2"}


@pytest.mark.parametrize(
    ("edge", "words"),
    [("reduction mean", 'reduction="mean" with an empty target'), ("repeats", "repeated labels"), ("one frame",) * 2],
)
def test_02_names_the_input_and_not_the_row_of_its_picture(edge, words):
    table = stored("02_ctc_edge_cases")
    table.loc[(table.backend == "k2") & (table.edge == edge), ["verdict", "loss_verdict"]] = "wrong"
    assert conclude("02_ctc_edge_cases", table)["headline"].startswith(f"`k2` gives a wrong loss on {words}.")


def test_02_clears_nobody_for_a_kind_of_input_that_did_not_run():
    table = stored("02_ctc_edge_cases")
    constructed = without_results(table, (table.backend == "k2") & table.edge.str.startswith("empty"))
    assert "empty" not in conclude("02_ctc_edge_cases", constructed)["headline"]


def test_03_says_that_k2_agrees_and_what_its_beam_costs():
    table = stored("03_ctc_k2")
    said = conclude("03_ctc_k2", table)
    assert named_in(said["headline"], "right") == {"k2", "torch"} and "wrong" not in said["headline"]
    assert f"beam of 10 moves the loss by up to {table.loss_error[table.beam == 10].max():.2g}" in said["headline"]
    assert "From a beam of 20" in said["headline"] and said["outcome"] == "caution"


def test_03_with_k2_absent_or_wrong():
    table = stored("03_ctc_k2")
    absent = conclude("03_ctc_k2", without_results(table, table.backend != "torch"))
    assert absent["headline"].startswith("`k2` did not run, and `torch` is right") and absent["outcome"] == "unknown"
    constructed = conclude("03_ctc_k2", with_fault(table, table.backend == "k2, ctc_topo"))
    assert constructed["headline"].startswith("`k2` is wrong, and `torch` is right")


def test_04_clears_the_port_and_k2():
    headline = conclude("04_rnnt", stored("04_rnnt"))["headline"]
    assert headline.startswith("Yes: our demonstration port `packed example` is right")
    assert named_in(headline, "No fault") == {"torchaudio-cpu", "k2"}


def test_04_accuses_torchaudio_cuda_and_not_the_port():
    headline = conclude("04_rnnt", stored("04_rnnt", "gpu"))["headline"]
    assert headline.startswith("Yes: our demonstration port `packed example` is right") and headline.endswith(
        "target length 0."
    )
    assert named_in(headline, "wrong loss") == {"torchaudio-cuda"}


@pytest.mark.parametrize(("setting", "value"), [("dtype", "float16"), ("vocabulary", 1000), ("distribution", "peaked")])
def test_04_names_the_setting_of_a_constructed_fault(setting, value):
    table = stored("04_rnnt").replace({"backend": {"packed example": "your kernel"}})
    constructed = with_fault(table, (table.backend == "your kernel") & (table[setting] == value), "grad")
    headline = conclude("04_rnnt", constructed)["headline"]
    assert headline.startswith("No: `your kernel` gives a wrong gradient") and f"{setting} {value}." in headline


def test_05_counts_the_planted_faults_apart():
    headline = conclude("05_topk_softmax", stored("05_topk_softmax"))["headline"]
    assert named_in(headline, "With half-precision logits") == {"transformers", "megatron-core"}
    assert named_in(headline, "right experts") == {"torch", "C++", "Triton (interpreted)"} and "2 of 2" in headline


def test_05_and_09_clear_the_gpus_kernels():
    routers = conclude("05_topk_softmax", stored("05_topk_softmax", "gpu"))["headline"]
    assert named_in(routers, "right experts") == {"torch", "CUDA", "Triton"} and "2 of 2" in routers
    losses = conclude("09_cross_entropy", stored("09_cross_entropy", "gpu"))["headline"]
    assert named_in(losses, "right") == {"torch-cuda", "torch after .float()"} and "Liger" not in losses


def test_09_says_on_which_input_each_is_wrong():
    headline = conclude("09_cross_entropy", stored("09_cross_entropy"))["headline"]
    assert named_in(headline, "float16 or bfloat16") == {"torch-cpu", "optax"}
    assert named_in(headline, "transposed") == {"Liger (interpreted)"}
    assert named_in(headline, "right") == {"torch after .float()"}
