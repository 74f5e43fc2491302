"""`lp.diff`, and the keys that it pairs rows by."""

import csv
import io
from pathlib import Path

import kernels
import pandas as pd
import pytest

import lossprobe as lp
from lossprobe import cli
from lossprobe.storage.row_keys import with_keys
from lossprobe.storage.tables import as_csv

RELEASED = Path(__file__).parent / "data" / "release" / "pages" / "earlier.csv"
GRID = [lp.topk.generate(8, experts, k, scale=2.5) for experts in (8, 1024) for k in (1, 2)]


def sweep(kernel=kernels.topk, cases=GRID):
    def scaled(gating, k, renormalize):
        weights, ids = kernel(gating, k, renormalize)
        return 2.5 * weights, ids

    return lp.compare(cases, {"=mine, “v2”": scaled}, isolate=False)


@pytest.fixture(scope="module")
def old():
    return sweep()


@pytest.fixture(scope="module")
def new(old):
    new = old.copy()
    new.loc[1, ["verdict", "weight_verdict"]] = "wrong"
    new.loc[2, "weight_error"] *= 11
    new.loc[3, ["weight_error", "weight_ratio"]] *= 9
    return new.assign(device="cuda:1", version="9.9", seconds=7.0)


def story(changes):
    return [(row.experts, row.k, row.change) for row in changes.itertuples()]


def test_it_gives_changed_verdicts_and_tenfold_errors_and_nothing_else(old, new):
    assert lp.diff(old, sweep()).empty
    assert story(lp.diff(old, new)) == [(8, 2, "verdict"), (1024, 1, "error")]
    assert story(lp.diff(new, old)) == [(8, 2, "verdict")]
    planted = lp.diff(old, sweep(kernels.spoilt(lambda x, k, _: k == 2 and x.shape[1] > 8)))
    assert story(planted) == [(1024, 2, "verdict")] and list(planted.new_verdict) == ["wrong"]


def test_rows_pair_by_what_was_asked_and_not_by_their_place(old):
    assert lp.diff(old, sweep(cases=GRID[::-1])).empty
    moved = lp.diff(old, sweep(cases=[lp.topk.generate(8, 16, 1, scale=2.5), *GRID[1:]]))
    assert story(moved) == [(8, 1, "removed"), (16, 1, "added")]


def test_rows_that_look_alike_still_get_keys_of_their_own(old):
    plain = [lp.topk.Case([[1, 2, each]], 1, scale=2.5) for each in (3, 4)]
    table = pd.concat([old, old.assign(device="cuda"), old.assign(section="b"), sweep(cases=plain), old[:1]])
    assert with_keys(table).key.is_unique and lp.diff(table, table[::-1]).empty


def test_an_error_of_zero_has_grown_only_once_it_is_a_tenth_of_its_budget(old):
    zero = old.assign(weight_error=0.0, weight_ratio=0.0)
    grown = [len(lp.diff(zero, zero.assign(weight_error=share * old.weight_budget))) for share in (0, 0.05, 0.2)]
    assert grown == [0, 0, 4]


def test_a_tighter_budget_is_no_change_in_the_kernel(old):
    assert lp.diff(old, old.assign(weight_budget=old.weight_budget / 20, weight_ratio=old.weight_ratio * 20)).empty
    assert len(lp.diff(old, old.assign(weight_ratio=old.weight_ratio * 20))) == 4


def test_a_released_table_pairs_with_one_of_today():
    today = lp.compare([lp.topk.generate(8, 64, k) for k in (2, 1)], "torch-cpu")
    changes = lp.diff(RELEASED, today)
    assert changes.attrs["compared"] == 2 and set(zip(changes.backend, changes.change)) == {("torch-cuda", "removed")}


def test_two_checks_pair_by_their_probes():
    right, wrong = (lp.check("topk", each, cases=[], isolate=False).probes for each in (kernels.topk, lambda *_: None))
    assert set(lp.diff(right, wrong).new_verdict) == {"wrong"} and lp.diff(right, right).empty


def resaved(text, delimiter=",", cell=str, before="", **keywords):
    def number_or_text(value):
        try:
            return cell(f"{float(value):.6G}") if value.strip("-0123456789") else cell(value)
        except ValueError:
            return value.upper() if value in ("True", "False") else value.lstrip("'")

    head, *rows = csv.reader(io.StringIO(text))
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **keywords).writerows([head, *([*map(number_or_text, row)] for row in rows)])
    return f"{before}{out.getvalue()}{delimiter * 5}\r\n"


@pytest.mark.parametrize(
    "how",
    [
        {"before": "\ufeff"},
        {"delimiter": ";", "cell": lambda number: number.replace(".", ",")},
        {"delimiter": ";", "cell": lambda number: number.replace(".", ",").replace("1024", "1.024")},
        {"delimiter": "\t", "before": "Tuesday's run\n\n"},
        {"cell": lambda number: number.replace("1024", "1,024") if number == "1024" else number},
        {"cell": lambda number: f"{number}.00" if number.isdecimal() else number, "quoting": csv.QUOTE_ALL},
    ],
)
def test_a_spreadsheets_copy_gives_the_same_answer(how, old, new, tmp_path):
    (tmp_path / "old.csv").write_text(resaved(as_csv(with_keys(old)), **how), newline="")
    assert story(lp.diff(tmp_path / "old.csv", new)) == story(lp.diff(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.encode("cp1252"), "save it as .CSV UTF-8"),
        (lambda text: text.replace("False", "FALSCH").encode(), "renormalize is 'FALSCH' in the old and 'False'"),
        (lambda text: text.replace(",match,", ",Treffer,").encode(), "row 2: 'Treffer' is not a verdict"),
        (lambda text: text.replace("e-0", "#").encode(), "row 2: weight_error is '.*', which is not a number"),
        (lambda text: pd.read_csv(io.StringIO(text)).round(4).to_csv().encode(), "weight_budget was rounded to 0"),
        (lambda text: b"a,b\n1,2\n", "no line names a column `verdict`"),
    ],
)
def test_a_mangled_copy_gives_a_message_that_names_the_cause(spoil, message, old, tmp_path):
    (tmp_path / "old.csv").write_bytes(spoil(as_csv(old)))
    with pytest.raises(ValueError, match=message):
        lp.diff(tmp_path / "old.csv", old)


def test_headings_in_capitals_are_the_same_columns(old, new):
    assert story(lp.diff(old.rename(columns=str.upper), new)) == story(lp.diff(old, new))


def test_the_command(old, new, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    old.to_csv("old.csv")
    new.to_csv("new.csv", index=False)
    assert [cli.main(["diff", "old.csv", other]) for other in ("old.csv", "absent.csv", "new.csv")] == [0, 2, 1]
    printed = capsys.readouterr().out
    assert "1 changed their verdict, and in 1 more" in printed and "verdict: match -> wrong" in printed
