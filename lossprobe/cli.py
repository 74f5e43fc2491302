"""The `lossprobe` command. Each subcommand imports what it needs, so `check` works without Jupyter."""

import argparse
import json
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from . import __version__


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
    check.add_argument("--device", default="auto", metavar="D", help="such as cpu or cuda:1; default: the GPU, if any")
    check.add_argument("--dtype", metavar="T", help="default: that of --case, or else float32")
    check.add_argument("--packed", action="store_true", help="the kernel takes its logits packed into two axes")
    check.add_argument("--strict", action="store_true", help="let hazards, such as invalid labels, fail the check")
    check.add_argument("--quick", action="store_true", help="run only a fixed set of at most 50 small probes")
    check.add_argument("--huge", action="store_true", help="also probe an input of over 2**31 elements")
    check.add_argument(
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
    check.add_argument("--out", type=_path, metavar="DIR", help="write the bug report here")
    check.add_argument("--json", action="store_true", help="print JSON instead of text")
    check.add_argument("--details", action="store_true", help="also print what was covered, and every hazard")
    check.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="for one call; default: 60")
    check.add_argument("--seconds", type=float, help="for the whole check; then, as on Ctrl-C, it reports what it has")
    check.add_argument("--seed", type=int, default=0)
    own = check.add_argument_group("your own batch")
    own.add_argument("--case", type=Path, metavar="FILE", help="from torch.save, numpy.savez, safetensors or lossprobe")
    own.add_argument(
        "--layout", choices=("batch-first", "time-first", "time-last"), help="where the shapes cannot tell"
    )
    own.add_argument(
        "--key", type=_pair, action="append", default=[], metavar="ARGUMENT=KEY", help="the file's name for it"
    )
    own.add_argument("--set", type=_pair, action="append", default=[], metavar="ARGUMENT=VALUE", help="as in blank=28")

    diff = commands.add_parser("diff", help="what changed between two runs; exits 0 if nothing did, and 1 if so")
    diff.set_defaults(command=_diff)
    diff.add_argument("old", type=_path, metavar="OLD.csv")
    diff.add_argument("new", type=_path, metavar="NEW.csv")

    commands.add_parser("backends", help="list the backends, and why any cannot run").set_defaults(command=_backends)
    return parser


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


def _check(arguments: argparse.Namespace) -> int:
    from .backend.resolve import adapt
    from .core.values import read_value
    from .storage.loading import load
    from .verify import check

    if not arguments.case and (arguments.layout or arguments.key or arguments.set):
        raise ValueError("--layout, --key and --set describe the file of --case, which is missing")
    kernel = adapt(arguments.op, arguments.kernel, layout="packed") if arguments.packed else arguments.kernel
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)  # find out now if it cannot be written
    case, supports = None, {name: values for pairs in arguments.supports for name, values in pairs}
    if arguments.case:
        values = {name: read_value(name, text) for name, text in arguments.set}
        keys = dict(arguments.key)
        case = load(arguments.case, arguments.op, layout=arguments.layout, keys=keys, supports=supports, **values)
    report = check(
        arguments.op,
        kernel,
        device=arguments.device,
        dtype=arguments.dtype,
        cases=case,
        strict=arguments.strict,
        timeout=arguments.timeout,
        seconds=arguments.seconds,
        seed=arguments.seed,
        huge=arguments.huge,
        quick=arguments.quick,
        supports=supports,
    )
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
    elif report.headline.startswith("FAILED") and not arguments.json:
        print("\nFor a bug report with reproducers, add --out DIR.")
    if not arguments.json and (line := re.search(r"supports=(\{.*?\})", report.headline)):
        print(f"In this command, write that as --supports {shlex.quote(line[1])}")
    return report._exit_status


def _diff(arguments: argparse.Namespace) -> int:
    from .changes import diff, in_words

    changes = diff(arguments.old, arguments.new)
    print(in_words(changes))
    return 1 if len(changes) else 0


def _backends(arguments: argparse.Namespace) -> int:
    from .backend.setup import backends

    for row in backends().itertuples():
        print(f"{row.op:6}{row.backend:19}{row.version if row.available else f'unavailable: {row.reason}'}")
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
