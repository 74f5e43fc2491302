"""Running a script to see whether it reproduces its finding."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from .. import shipped
from ..backend.subject import Subject
from ..core.privacy import scrub, without_options
from ..core.trial import Trial
from ..core.verdict import Symptom
from ..core.words import shortened
from ..running.errors import is_device_error
from ..running.worker import INSIDE_CHILD

# What destructors print, as when the device is gone.
_IGNORED = re.compile(r"^Exception ignored.*\n(?:Traceback.*\n)?(?:[ \t].*\n)*.*", re.MULTILINE)
# torch.distributed puts a rank before each line.
_RAISED = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)

CONFIRMED = "a reproducer, which was run and failed as described"


def confirm(subject: Subject, trial: Trial, path: Path, variables: Mapping[str, str] | None = None) -> str:
    """What the script is, in words. It is a reproducer only if it fails, and in the way that the trial did."""
    environment = {**os.environ, **(variables or {}), INSIDE_CHILD: "1"}
    if not shipped.IS_INSTALLED:  # the kernel's file may import lossprobe
        folders = environment.get("PYTHONPATH"), str(shipped.IMPORTED_FROM)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    try:
        done = subprocess.run(
            [subject.backend.python or sys.executable, str(path.resolve())],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=subject.timeout + 180,
        )
    except subprocess.TimeoutExpired:
        return "unconfirmed: it did not finish"
    raised = ["", *_RAISED.findall(_IGNORED.sub("", done.stderr))][-1]
    if done.returncode and _fails_alike(trial, raised):
        return CONFIRMED
    if raised:
        raised = raised.partition(":")[0] if trial.call.case.given.private else raised  # it may quote the batch
        return (
            f"unconfirmed: it failed in another way ({shortened(scrub(without_options(raised, subject.asked)), 200)})"
        )
    return "unconfirmed: it did not fail when it was run"


def _fails_alike(trial: Trial, raised: str) -> bool:
    """`raised` is the last line of the script's traceback, or "" if it ended without one."""
    kind = raised.partition(":")[0].rpartition(".")[2]
    if not kind:
        return trial.result.fatal or trial.call.label is not None
    if trial.failure.symptom is Symptom.SHAPE and kind in ("TypeError", "ValueError"):
        return True
    if trial.failure.symptom is Symptom.CRASH and is_device_error(raised):
        return True
    return kind in ("AssertionError", trial.result.error)
