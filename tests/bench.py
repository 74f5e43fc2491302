"""The steps of a check on an in-process kernel and a few probes, so that a test takes milliseconds."""

import re
import tempfile
from dataclasses import dataclass, replace
from functools import cache

import lossprobe as lp
from lossprobe.backend.resolve import resolve
from lossprobe.backend.setup import set_up
from lossprobe.checking.caller import Caller
from lossprobe.checking.experiments import Ledger
from lossprobe.checking.record import run_check
from lossprobe.checking.screen import Screen
from lossprobe.core.call import Call
from lossprobe.core.checks import Probe, Role
from lossprobe.core.result import Result, Status
from lossprobe.core.supports import gradient_in, read_supports
from lossprobe.operations import operation
from lossprobe.report.reproducer import expected_values, script
from lossprobe.storage import own_format


class Dies(BaseException):
    """Raised by a kernel under `Simulated`, in place of ending the process."""

    def __init__(self, status=Status.DIED):
        self.status = status


@dataclass
class Simulated:
    """A stand-in for a child. A call takes `seconds(scores)` by its own clock, and nobody waits for that."""

    inner: object
    seconds: object
    restarts: int = 0
    deaths: int = 0
    on_restart: object = lambda: None
    isolated = True

    def call(self, request, timeout):
        seconds = self.seconds(next(iter(request.arguments.values())))
        try:
            if seconds > timeout:
                raise Dies(Status.TIMED_OUT)
            return replace(self.inner.call(request, timeout), seconds=seconds)
        except Dies as death:
            self.deaths += 1
            self.restart()
            return Result(death.status, f"simulated: {death.status.name}")

    def restart(self):
        self.restarts += 1
        self.on_restart()

    def begin(self, request):
        pass

    def prepare(self):
        pass


def subject(op, kernel, seconds=None, **settings):
    """With `seconds`, the kernel runs in a `Simulated` child."""
    made = set_up(operation(op), resolve(operation(op), kernel), isolate=False, **{"timeout": 60, **settings}).start()
    if seconds:
        made.runner = made.hazard_runner = Simulated(made.runner, seconds)
    return made


def screen(op, kernel, **settings):
    return Screen(Caller(subject(op, kernel, **settings), profile=False))


def ledger(op, kernel, **settings):
    return Ledger(screen(op, kernel, **settings).caller)


def probe(given, role=Role.ORDINARY, name="made up"):
    return Probe("test", name, lambda: given if isinstance(given, Call) else Call(given), role)


@cache
def all_probes(op, seed=0):
    return list(operation(op).checks.probes(seed))


@cache
def small_probes(op):
    """All but the sizes, the models' shapes and the other large ones."""
    unsized = [each for each in all_probes(op) if not each.axis and each.group != "model shapes"]
    work = operation(op).checks.work
    unsized = [each for each in unsized if not each.mix or work(each.mix.sizes) <= 2_000]
    return [each for each in unsized if each.make().case.values.size <= 20_000]


def probes_of(op, *groups):
    assert set(groups) <= {each.group for each in all_probes(op)}, groups
    return [each for each in all_probes(op) if each.group in ("basic", *groups)]


def report(subject, probes=None, cases=(), dtype=None, strict=False, supports=None):
    """`lp.check` of a subject on these probes, by default the small ones."""
    probes = small_probes(subject.op.name) if probes is None else probes
    declared = read_supports(subject.op, supports)
    return lp.Report(run_check(subject, probes, cases, dtype, strict, 0, declared, gradient_in(supports)), None)


def check(op, kernel, probes=None, **settings):
    return report(subject(op, kernel, **settings), probes)


def faults(report):
    """The findings that count."""
    return [finding for finding in report.findings if finding.verdict != "convention" and not finding.hazard]


def causes(report):
    return [finding.cause for finding in faults(report)]


def first_sentence(report):
    return report.headline.split(". ")[0]


def run_script(report, finding, kernel, folder=None):
    """The finding's reproducer, in this process and on any kernel."""
    text = re.sub(r"(?m)^kernel = .*", "", script(report._record, finding, "case.npz").text)
    assert "import lossprobe" not in text and text.count("\n") < 50
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        own_format.write(finding.case, f"{scratch}/case.npz", expected_values(finding._trial))
        exec(text, {"kernel": kernel, "__file__": f"{scratch}/repro.py"})


def supports_lines(report):
    """The values of `supports` that the headline offers."""
    return [eval(text) for text in re.findall(r"supports=(\{.*?\})", report.headline)]
