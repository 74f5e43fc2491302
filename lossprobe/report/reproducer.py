"""A standalone script for one finding, and the run that shows whether it reproduces."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from ..checking.findings import Finding
from ..checking.outcome import Report
from ..checking.shrink import LITERAL
from ..literals import literal
from ..operation import NO_FRAMES, Call, is_seeded, operation
from ..privacy import scrub, user_name
from ..running.invoke import LAYOUTS
from ..running.shipping import Named, extension_file, module_name
from ..verdict import Cause

TEMPLATE_LINE = "kernel = None  # TEMPLATE: define or import the kernel here"
_HELPERS = [
    "def array(t):",
    "    return t.detach().cpu().double().numpy() if torch.is_tensor(t) else np.asarray(t, float)",
    "def check(name, observed, expected, tolerance):",
    "    close = np.isclose(observed, expected, rtol=0, atol=tolerance)",
    "    assert close.all(), f'{name}: observed {observed}, expected {np.asarray(expected)}'",
]


def source(function: Any, name: str) -> list[str]:
    """A self-contained function under another name, without its annotations and docstring."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    tree.name, tree.body = name, tree.body[bool(ast.get_docstring(tree)) :]
    tree.body = [line for line in tree.body if ast.unparse(line) not in ("import torch", "import numpy as np")]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return [line for line in ast.unparse(tree).splitlines() if line.strip() and "__dict__" not in line]


def _path(path: str) -> str:
    """An expression for a path that does not spell out whose it is."""
    home, user = Path.home(), user_name()
    if Path(path).is_relative_to(home) and len(home.parts) > 1:
        return f"os.path.expanduser({str('~' / Path(path).relative_to(home))!r})"
    if user and user in path and scrub(path) != path:
        return f"__import__('getpass').getuser().join({path.split(user)!r})"
    return repr(path)


def _located(kernel: Any) -> tuple[str, str] | None:
    """The file or module that a kernel can be imported from, and its name there."""
    if isinstance(kernel, Named):
        return kernel.where, kernel.name
    module = getattr(kernel, "__module__", None)
    if inspect.isbuiltin(kernel) and (file := extension_file(module)):
        return file, kernel.__name__
    namespace = getattr(kernel, "__globals__", None) or getattr(sys.modules.get(module or ""), "__dict__", {})
    names = [name for name, value in namespace.items() if value is kernel]
    file = namespace.get("__file__") or ""
    if not names or module == "__main__" or not Path(file).is_file():
        return None
    return (str(module) if "-packages" in file else file), names[0]


def _kernel(report: Report) -> list[str]:
    backend = report._runner.backend
    if backend.library:
        return source(backend.kernel, "kernel")
    kernel: Any = backend.kernel
    if isinstance(kernel, Named) and "lossprobe" in _text_of(kernel.where):
        return [*_import(kernel), "# That file imports lossprobe itself."]
    if adapter := getattr(kernel, "adapter", None):
        adapt = getattr(sys.modules[f"lossprobe.{report.op}.kernels"], adapter)
        return [*_import(kernel.adapted), *source(adapt, adapter), f"kernel = {adapter}(kernel)"]
    return _import(kernel)


def _text_of(where: str) -> str:
    text = Path(where).read_text(errors="replace") if where.endswith(".py") else ""
    return "\n".join(re.findall(r"^(?:import|from) .*", text, re.MULTILINE))


def _import(kernel: Any) -> list[str]:
    if not (located := _located(kernel)) or not all(map(str.isidentifier, located[1].split("."))):
        return [TEMPLATE_LINE]
    where, name = located
    folder, module = module_name(where) if where.endswith((".py", ".so")) else (str(Path.cwd()), where)
    module = module.removesuffix(".__init__")
    search = [f"sys.path.insert(1, {_path(folder)})"]
    if where == module and not any(Path(folder).glob(module.partition(".")[0] + "*")):
        search = []  # it is installed
    return [*search, f"kernel = importlib.import_module({module!r}).{name}"]


def _inputs(report: Report, call: Call, case_file: str) -> list[str]:
    case, device = call.case, f", device={report.device!r}" * (report.device != "cpu")
    names = ["x", *list(case.arguments)[1:]]
    tensors = [name for name, value in zip(names[1:], list(case.arguments.values())[1:]) if np.ndim(value)]
    if is_seeded(case) and case.values.size > 100:
        sizes = ", ".join(f"{name}={size}" for name, size in case.sizes.items())
        lines = [*source(operation(report.op).seeded, "inputs")]
        lines += [f"{', '.join(names)} = inputs({sizes}, seed={case.recipe.args[1]})"]
    elif case.values.size > LITERAL:
        lines = [f"saved = np.load(os.path.join(os.path.dirname(__file__), {case_file!r}))  # too large to spell out"]
        lines += [f"{', '.join(names)} = (saved[name][()] for name in {list(case.arguments)})"]
        lines += [f"{name} = {value}" for name, value in case.arguments.items() if not np.ndim(value)]
    else:
        values = textwrap.fill(f"x = {literal(case.values)}", 200, subsequent_indent="     ", break_on_hyphens=False)
        rest = [literal(value) if np.ndim(value) else repr(value) for value in list(case.arguments.values())[1:]]
        lines = [values if case.values.size else f"x = np.zeros({case.values.shape})"]
        lines += [f"{', '.join(names[1:])} = {', '.join(rest)}"]
    needs_graph = "grad" in operation(report.op).parts and not any(each.detached for each in report._outcomes)
    lines += [
        f"x = torch.tensor(np.array(x, {case.values.dtype.name!r}), dtype=torch.{case.dtype}{device}"
        f"{', requires_grad=True' * needs_graph})  # [{', '.join(case.axes)}]"
    ]
    if listed := ", ".join(tensors):
        lines += [f"{listed} = (torch.tensor(v, dtype=torch.int32{device}) for v in ({listed}))"]
    return lines


def _body(report: Report, finding: Finding) -> list[str]:
    trial, op = finding._trial, operation(report.op)
    call, names, lines = trial.call, list(trial.call.case.arguments), []
    arguments = ["x.clone()", *names[1:], *(f"{name}={value!r}" for name, value in report._runner.options.items())]
    if call.layout in LAYOUTS:
        position, lay_out = LAYOUTS[call.layout]
        lines += source(lay_out, lay_out.__name__)
        arguments[position] = f"{lay_out.__name__}({arguments[position]})"
    expression = f"kernel({', '.join(arguments)})"
    if call.label is not None:
        return [
            f"for label in {list(finding._labels)}:  # each is invalid, so the kernel should refuse it",
            f"    {names[1]}[0, 0] = label",
            "    try:",
            f"        out = {expression}",
            "    except (ValueError, RuntimeError, AssertionError):",
            "        continue",
            "    raise AssertionError(f'the label {label} was accepted, and gave {out}')",
        ]
    if finding.cause is Cause.MUTATES_INPUT:
        name = trial.result.mutated.partition(",")[0]
        if name == names[0]:
            name, expression = "given", expression.replace("x.clone()", "given")
            lines += ["given = x.clone()"]
        unchanged = f"np.array_equal(array({name}), before, equal_nan=True)"
        return [
            *lines,
            f"before = array({name}).copy()",
            expression,
            f"assert {unchanged}, 'the input was overwritten'",
        ]
    forms = [each.form for each in report._outcomes if each.form and each.verdict == "match"]
    checks = op.assertions(trial, expression, forms[0] if forms else "")
    if "SystemExit" in trial.detail:
        checks = _guarded(checks, "SystemExit", "raise AssertionError('the kernel called exit')")
    elif trial.verdict != "crash" and (finding.cause is Cause.STRIDES or call.hazard == NO_FRAMES):
        checks = _guarded(checks, "(ValueError, RuntimeError)", "sys.exit(0)  # refusing this input is right too")
    if call.repeats > 1:
        dirt = "[torch.full((n,), (nan, 1.0)[attempt % 2], device=x.device) for n in (x.numel(), *x.shape) * 8]"
        checks = ["for attempt in range(200):", f"    {dirt}  # dirties freed memory", *(f"    {c}" for c in checks)]
    if trial.result.exhausted:
        lines += [f"__import__('faulthandler').dump_traceback_later({report._runner.timeout:g}, exit=True)  # it hangs"]
    return lines + checks


def _guarded(lines: list[str], errors: str, handler: str) -> list[str]:
    return ["try:", f"    {lines[0]}", f"except {errors}:", f"    {handler}", *lines[1:]]


def script(report: Report, finding: Finding, case_file: str) -> str:
    said = f"{report.kernel}, {finding.verdict}: {finding.cause}. {finding.summary}"
    comment = textwrap.wrap(re.sub(r"[\x00-\x1f]|coding[:=]", " ", scrub(said)), 116)
    kind = report.device.partition(":")[0]
    lines = _kernel(report) + _inputs(report, finding._trial.call, case_file)
    body = _body(report, finding)
    text = "\n".join(lines + body)
    helpers = _HELPERS if "check(" in text else _HELPERS[:2] if re.search(r"(?<!np.)\barray\b", text) else []
    standard = [name for name in ("importlib", "os", "sys") if re.search(rf"\b{name}\.", text)]
    imports = [*standard, "numpy as np", "torch", *[f"torch_{kind}"] * (kind not in ("cpu", "cuda", "mps", "xpu"))]
    head = [f"# {line}" for line in comment] + [f"import {', '.join(imports)}"]
    head += ["from numpy import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", text))
    return "\n".join([*head, *helpers, *lines, *body, "print('passed')", ""])


def confirm(report: Report, finding: Finding, path: Path) -> str:
    """Run a script, and say what it is. It is a reproducer only if it fails, and in the way of the finding."""
    if TEMPLATE_LINE in path.read_text():
        return "a template: the kernel cannot be imported, so put it in the marked line"
    command = [report._runner.backend.python or sys.executable, str(path.resolve())]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL,
            timeout=report._runner.timeout + 180,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return "unconfirmed: it did not finish"
    raised = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", done.stderr, re.MULTILINE)
    result = finding._trial.result
    if result.fatal or finding._labels:
        same = not raised or raised[-1].startswith("AssertionError") or raised[-1][:20] in result.message
    else:
        kind = raised[-1].partition(":")[0].rpartition(".")[2] if raised else ""
        same = (
            kind == "AssertionError"
            or finding._trial.judgement.symptom == "shape"
            and kind in ("TypeError", "ValueError")
        )
        same = same or bool(kind) and result.message.startswith(kind)
    if done.returncode and same:
        return "a reproducer: it was run, and fails"
    why = f"it failed in another way ({scrub(raised[-1][:200])})" if raised else "it did not fail when it was run"
    return f"unconfirmed: {why}"
