"""Short ways to check a kernel in this process, and to read the report."""

import re
import tempfile
from dataclasses import replace
from unittest import mock

import lossprobe as lp
from lossprobe.core.result import Result, Status
from lossprobe.report.reproducer import expected_values, script
from lossprobe.running.runner import Runner
from lossprobe.storage import own_format


def quick(op, kernel, **arguments):
    return lp.check(op, kernel, **{"quick": True, "isolate": False, **arguments})


class Dies(BaseException):
    """Raised by a kernel under `simulated`, in place of ending the process."""

    def __init__(self, status=Status.DIED):
        self.status = status


def simulated(op, kernel, takes=lambda scores: 0.001, deaths=None, **arguments):
    """A quick check in a stand-in for a child. A call `takes` so many seconds by its own clock, and nobody waits."""

    class Simulated(Runner):
        isolated = True

        def call(self, request, timeout):
            seconds = takes(next(iter(request.arguments.values())))
            try:
                if seconds > timeout:
                    raise Dies(Status.TIMED_OUT)
                return replace(super().call(request, timeout), seconds=seconds)
            except Dies as death:
                if deaths is not None:
                    deaths.append(death.status)
                return Result(death.status, f"simulated: {death.status.name}")

    with mock.patch("lossprobe.backend.setup.Runner", Simulated):
        return quick(op, kernel, **arguments)


def faults(report):
    """The findings that count."""
    return [finding for finding in report.findings if finding.verdict != "convention" and not finding.hazard]


def causes(report):
    return [finding.cause for finding in faults(report)]


def first_sentence(report):
    return report.headline.split(". ")[0].removesuffix(".")


def run_script(report, finding, kernel, folder=None):
    """The finding's reproducer, in this process and on any kernel."""
    text = re.sub(r"(?m)^kernel = .*", "", script(report._record, finding, "case.npz").text)
    assert "import lossprobe" not in text and text.count("\n") < 50
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        own_format.write(finding.case, f"{scratch}/case.npz", expected_values(finding._trial))
        exec(text, {"kernel": kernel, "__file__": f"{scratch}/repro.py"})


def supports_lines(report):
    """The values of `supports` that the report offers."""
    return [eval(text) for text in re.findall(r"supports=(\{.*?\})", str(report))]
