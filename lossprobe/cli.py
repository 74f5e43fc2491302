"""The `lossprobe` command. Each subcommand imports what it needs, so `check` works without Jupyter."""

import argparse
import json
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .core.values import read_value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lossprobe", description="Which kernel is wrong, is it only rounding, and why?"
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    report = commands.add_parser("report", help="run notebooks, and write their pages and tables")
    report.set_defaults(command=_report)
    report.add_argument(
        "notebooks",
        nargs="*",
        metavar="NOTEBOOK",
        help="a shipped notebook's stem, or a path; default: all but the atlas",
    )
    report.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter")
    report.add_argument("--out", type=_path, default=Path("outputs"), metavar="DIR", help="default: outputs")
    report.add_argument("--render", action="store_true", help="take the notebooks as already executed")

    check = commands.add_parser(
        "check",
        help="judge one kernel; exits 0 if it is ok, 1 if it or your batch is wrong, 2 if some input got no verdict",
    )
    check.set_defaults(command=_check)
    check.add_argument("op", metavar="OP", help="an operation that `lossprobe backends` lists")
    check.add_argument("kernel", metavar="KERNEL", help="a backend's name, file.py:function or module:function")
    check.add_argument("--out", type=_path, metavar="DIR", help="write the bug report here")
    _add_check_flags(check)

    compare = commands.add_parser(
        "compare", help="say which of several kernels is wrong and why, on one page; exits as check does, by the worst"
    )
    compare.set_defaults(command=_compare)
    compare.add_argument("op", metavar="OP", help="an operation that `lossprobe backends` lists")
    compare.add_argument(
        "kernels", nargs="+", metavar="KERNEL", help="two or more: backends' names, file.py:function or module:function"
    )
    compare.add_argument("--out", type=_path, default=Path("outputs"), metavar="DIR", help="default: outputs")
    _add_check_flags(compare)

    diff = commands.add_parser("diff", help="what changed between two runs; exits 0 if nothing did, and 1 if so")
    diff.set_defaults(command=_diff)
    diff.add_argument("old", type=_path, metavar="OLD.csv")
    diff.add_argument("new", type=_path, metavar="NEW.csv")

    commands.add_parser("backends", help="list the backends, and why any cannot run").set_defaults(command=_backends)
    return parser


def _add_check_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", default="auto", metavar="D", help="such as cpu or cuda:1; default: the GPU, if any")
    add("--dtype", metavar="T", help="default: that of --case, or else float32")
    add("--packed", action="store_true", help="your kernel takes its logits packed into two axes")
    add("--strict", action="store_true", help="also fail on input that torch gets wrong too, such as invalid labels")
    add("--quick", action="store_true", help="run only a fixed set of at most 50 small inputs")
    add("--huge", action="store_true", help="also try an input of over 2**31 elements")
    add(
        "--supports",
        "--model",
        type=_pairs,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUES",
        help="the sizes and settings that it was built for, as in experts=64,128 k=1..8 gradient=false; "
        "or a model that has them, as in DeepSeek-V3",
    )
    add("--json", action="store_true", help="print JSON instead of text")
    add("--details", action="store_true", help="also print what was covered, and what counts only under --strict")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one call; default: 60")
    add("--seconds", type=float, help="for each whole check or sweep, which then reports what it has")
    add("--seed", type=int, default=0)
    add = parser.add_argument_group("your own batch").add_argument
    add("--case", type=Path, metavar="FILE", help="from torch.save, numpy.savez, safetensors or lossprobe")
    add("--layout", choices=("batch-first", "time-first", "time-last"), help="where the shapes cannot tell")
    add("--key", type=_pair, action="append", default=[], metavar="ARGUMENT=KEY", help="the file's name for it")
    add("--set", type=_pair, action="append", default=[], metavar="ARGUMENT=VALUE", help="as in blank=28")


def _path(text: str) -> Path:
    return Path(text).expanduser()  # a shell leaves the ~ of --out=~/pages


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no =")
    return name.strip(), value


def _pairs(text: str) -> list[tuple[str, str]]:
    """One NAME=VALUES or several, a model's name, or a dict as a report writes it for Python."""
    if not re.search("[=:]", text):
        return [("model", text)]
    if "{" in text:
        text = re.sub(r"^supports=|[{}\"']", "", text).replace(":", "=")
    return [_pair(part.strip()) for part in re.split(r"[,; ]+(?=\w+\s*=)", text.strip())]


def _report(arguments: argparse.Namespace) -> int:
    from .notebook.execute import report

    return 0 if report(arguments.notebooks, dict(arguments.p), arguments.out, run=not arguments.render) else 1


def _check_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `check` that the flags give. The notebook that compares has parameters of the same names."""
    names = "device", "dtype", "strict", "timeout", "seconds", "seed", "huge", "quick"
    supports = {name: values for pairs in arguments.supports for name, values in pairs}
    return {name: value for name in names if (value := getattr(arguments, name)) is not None} | {"supports": supports}


def _load_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load` that the flags give."""
    options = {"layout": arguments.layout, "keys": dict(arguments.key)}
    options = {name: value for name, value in options.items() if value}
    options |= {name: read_value(name, text) for name, text in arguments.set}
    if options and not arguments.case:
        raise ValueError("--layout, --key and --set describe the file of --case, which is missing")
    return options


def _compare(arguments: argparse.Namespace) -> int:
    from .notebook.compare import compare

    parameters = {"op": arguments.op, "kernels": arguments.kernels, "packed": arguments.packed}
    parameters |= {"case_file": str(arguments.case or ""), "load_options": _load_options(arguments)}
    page, result = compare(parameters | _check_options(arguments), arguments.out)
    text = "\n  ".join([result["json"]["headline"], *result["points"]])
    if arguments.details:
        text = "\n\n".join([text, *result["details"]])
    print(json.dumps(result["json"], indent=1) if arguments.json else text, flush=True)
    print(f"The page is {page}", file=sys.stderr if arguments.json else sys.stdout)
    return result["exit"]


def _check(arguments: argparse.Namespace) -> int:
    from .backend.resolve import adapt
    from .storage.loading import load
    from .verify import check

    options, reading = _check_options(arguments), _load_options(arguments)
    kernel = adapt(arguments.op, arguments.kernel, layout="packed") if arguments.packed else arguments.kernel
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)  # find out now if it cannot be written
    case = load(arguments.case, arguments.op, supports=options["supports"], **reading) if arguments.case else None
    report = check(arguments.op, kernel, cases=case, **options)
    try:
        folder = arguments.out and report.save(arguments.out)
    finally:
        text = report.details if arguments.details else str(report)
        print(json.dumps(report.to_dict(), indent=1) if arguments.json else text, flush=True)
    if folder:
        source = " Your kernel's own file is not in it." if ".py:" in arguments.kernel else ""
        if any(finding.case.given.private for finding in report.findings):
            source += " The cases from your batch lie beside the zip, not in it; attach them if you may share them."
        print(f"The bug report is in {folder}: paste issue.md, attach report.zip.{source}", file=sys.stderr)
    elif report.verdict == "FAILED" and not arguments.json:
        print("\nFor a bug report with reproducers, add --out DIR.")
    if not arguments.json and (line := re.search(r"supports=(\{.*?\})", " ".join([report.headline, *report.notes]))):
        print(f"The report suggests a `supports`. In this command, write that as --supports {shlex.quote(line[1])}")
    return report.verdict.exit_status


def _diff(arguments: argparse.Namespace) -> int:
    from .changes import diff, in_words

    changes = diff(arguments.old, arguments.new)
    print(in_words(changes))
    return 1 if len(changes) else 0


def _backends(arguments: argparse.Namespace) -> int:
    from .backend.setup import backends

    table = backends()
    width = table.op.str.len().max() + 2
    for row in table.itertuples():
        print(f"{row.op:{width}}{row.backend:19}{row.version if row.available else f'unavailable: {row.reason}'}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status. An error of the user's or of ours gives 2."""
    arguments = _parser().parse_args(argv)
    try:
        return arguments.command(arguments)
    except Exception as error:
        if not isinstance(error, ValueError | OSError | ModuleNotFoundError):
            traceback.print_exc()  # our own fault; Python's exit status of 1 would accuse the kernel
        print(f"lossprobe: {error}", file=sys.stderr)
        if getattr(arguments, "json", False):
            print(json.dumps({"format": 1, "ok": False, "checked": False, "headline": str(error), "findings": []}))
        return 2
    except KeyboardInterrupt:
        print("lossprobe: interrupted", file=sys.stderr)
        return 130
