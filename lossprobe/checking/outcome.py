"""What `check` hands back."""

import collections
import os
import platform
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import __version__
from ..operation import Probe, operation
from ..privacy import scrub
from ..trial import Runner, Trial
from ..verdict import ABSENT, FAILURES, Cause, Verdict
from .findings import Finding

OWN_CASES = "your cases"


@dataclass(frozen=True)
class Outcome:
    """One probe's row, without its arrays."""

    group: str
    probe: str
    verdict: Verdict
    detail: str
    ratio: float = float("nan")
    kernel: str = ""
    form: str = ""
    gradient: str = ""  # "autograd" where upstream weights were applied, "none" where there was no gradient
    detached: bool = False
    exhausted: bool = False  # out of time or memory
    hazard: bool = False

    @staticmethod
    def of(probe: Probe, trial: Trial) -> "Outcome":
        result, forward_only = trial.result, "loss" in trial.parts and "grad" not in trial.parts
        return Outcome(
            probe.group,
            probe.name,
            trial.verdict,
            trial.detail,
            ratio=trial.ratio if trial.parts else float("nan"),
            kernel=result.route,
            form="" if trial.failed else trial.form,
            gradient="none" if forward_only else "autograd" * bool(result.weights),
            detached=result.detached and trial.call.label is None,
            exhausted=result.exhausted,
            hazard=bool(trial.call.hazard),
        )


def _first_line(detail: str) -> str:
    return detail.partition("\n")[0][:160]


def _tally(outcomes: Iterable[Outcome]) -> str:
    counts = collections.Counter(outcome.verdict for outcome in outcomes)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    op: str
    kernel: str
    device: str
    dtype: str
    strict: bool
    seed: int
    findings: tuple[Finding, ...]
    advice: tuple[str, ...]  # what is amiss with the user's own cases
    notes: tuple[str, ...]
    _outcomes: tuple[Outcome, ...]
    _runner: Runner = field(repr=False)
    _half: str = ""  # the dtype of the user's own cases, if it is a half and they were run in another

    @property
    def _failures(self) -> list[Finding]:
        return [each for each in self.findings if each.verdict in FAILURES and (self.strict or not each.hazard)]

    @property
    def _obstacle(self) -> str:
        """Why the basic probes did not all run, or the user's own cases got no answer."""
        for outcome in self._outcomes:
            if outcome.group == "basic" and outcome.verdict in (*ABSENT, Verdict.INCONCLUSIVE):
                return f'the basic probe "{outcome.probe}" got no verdict ({outcome.verdict}): {outcome.detail}'
        own = [each for each in self._outcomes if each.group == OWN_CASES]
        unanswered = [each for each in own if each.exhausted]
        if all(each.verdict in ABSENT for each in own):  # but to refuse a faulty call is an answer
            unanswered += [e for e in own if e.verdict is Verdict.NOT_RUN or not (e.hazard or self.advice)]
        for outcome in unanswered:
            return f"your {outcome.probe} got no verdict ({outcome.verdict}): {outcome.detail}"
        return self._runner.facts.get("reason", "")

    @property
    def ok(self) -> bool:
        """Nothing ordinary was wrong or crashed (under `strict`, no hazard either), and it was `checked`."""
        return not self._failures and not self._obstacle

    @property
    def checked(self) -> bool:
        """False if the kernel is neither cleared nor accused."""
        return bool(self._failures) or not self._obstacle

    @property
    def probes(self) -> Any:
        """A DataFrame with one row per probe."""
        import pandas as pd

        columns = ["group", "probe", "verdict", "detail", "ratio", "kernel"]
        return pd.DataFrame(map(asdict, self._outcomes), columns=columns)

    @property
    def headline(self) -> str:
        subject = scrub(f"{self.kernel} ({operation(self.op).title}, {self.dtype}, {self.device})")
        if not self.checked:
            return f"NOT CHECKED: {subject}: {self._obstacle}"
        causes = ", ".join(f"{each.cause}{' (hazard)' * each.hazard}" for each in self._failures)
        verdict = (
            f"FAILED: {subject}: {causes}." if causes else f"OK: {subject} is right on the ordinary probes that ran."
        )
        hazards = [each.cause for each in self.findings if each.hazard and not self.strict]
        broken = [each for each in self._failures if each.cause is Cause.UNEXPLAINED and not each._trial.parts]
        said = [verdict, *(f"{each.summary[:-1]}: {_first_line(each._trial.detail)}." for each in broken[:1])]
        said += [f"Of {len(self._outcomes)} probes: {_tally(self._outcomes)}."]
        said += [f"Your batch is {self._half}, and was not checked in that dtype."] * bool(self._half)
        said += [f"It fails on hazards, which count only under strict: {', '.join(hazards)}."] * bool(hazards)
        said += ["Forward only: no gradient was checked."] * self._forward_only
        said += ["Your call is at fault too." if causes else "Your call is at fault."] * bool(self.advice)
        own = [each for each in self._outcomes if each.group == OWN_CASES and each.verdict in (*ABSENT, *FAILURES)]
        return " ".join(
            said + [f"On your {each.probe}, the verdict is {each.verdict}: {each.detail}" for each in own[:1]]
        )

    @property
    def _forward_only(self) -> bool:
        return any(each.gradient == "none" for each in self._outcomes if each.group == "basic")

    @property
    def covered(self) -> dict[str, str]:
        """For each group of probes, how it went."""
        summary = {}
        for group in dict.fromkeys(each.group for each in self._outcomes):
            members = [each for each in self._outcomes if each.group == group]
            said = _tally(members)
            right = [each.probe for each in members if each.verdict in (Verdict.MATCH, Verdict.CONVENTION)]
            routes = " and ".join(dict.fromkeys(each.kernel for each in members if each.kernel))
            said += f"; the largest that passed is {right[-1]}" if group.startswith("sizes") and right else ""
            summary[group] = said + f"; torch's {routes} kernel" * bool(routes)
        return summary

    @property
    def not_covered(self) -> tuple[str, ...]:
        gaps = [f"any dtype but {self.dtype}, and any device but {self.device}", *operation(self.op).not_covered]
        if all(each.group in ("basic", OWN_CASES) for each in self._outcomes):
            gaps.insert(0, "every probe but the basic ones")
        if self._forward_only:
            gaps.insert(0, "the gradient: the loss has no autograd graph, and none was returned")
        elif [each.gradient for each in self._outcomes if each.group == "upstream gradient"][:1] == [""]:
            gaps.insert(0, "upstream gradients: no backward pass of the kernel's ran with them")
        missed = collections.defaultdict(list)
        for each in self._outcomes:
            rightly = each.verdict is Verdict.REFUSED and "invalid labels" in each.group
            if each.verdict in (*ABSENT, Verdict.INCONCLUSIVE) and not rightly:
                missed[each.group, each.verdict].append(each)
        for (group, verdict), members in missed.items():
            more = f" and {len(members) - 1} more" * (len(members) > 1)
            gaps.append(f'{group}, "{members[0].probe}"{more}: {verdict} ({_first_line(members[0].detail)})')
        return tuple(gaps)

    @property
    def _remarks(self) -> list[str]:
        once = [each for each in self._outcomes if "Once, and not again" in each.detail]
        return [*self.advice, *self.notes, *(f'On "{each.probe}": {each.detail}' for each in once[:3])]

    @property
    def environment(self) -> dict[str, str]:
        facts = {name: value for name, value in self._runner.facts.items() if name != "reason"}
        system = {"system": f"{platform.system()} {platform.machine()}", "lossprobe": __version__}
        return facts | system | {"device": self.device, "dtype": self.dtype, "seed": str(self.seed)}

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `lossprobe check --json` prints it."""
        findings = [
            {name: getattr(each, name) for name in ("verdict", "cause", "hazard", "summary", "evidence")}
            | {"sizes": each.case.sizes}
            | {name: getattr(each._trial.call, name) for name in ("layout", "weights", "label", "repeats")}
            for each in self.findings
        ]
        names = "op", "ok", "checked", "strict", "headline", "advice", "notes", "covered", "not_covered", "environment"
        return {"format": 1, "kernel": scrub(self.kernel), "findings": findings} | {n: getattr(self, n) for n in names}

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.html, issue.md, a reproducer and a case per finding, and a zip of them. Returns the folder."""
        from ..report.bug import save

        return save(self, Path(folder).expanduser())

    def __str__(self) -> str:
        lines = [self.headline, *(f"  {remark}" for remark in self._remarks)]
        for each in self.findings:
            lines += ["", f"{each.verdict}: {each.cause}{' (hazard)' * each.hazard}", f"  {each.summary}"]
            lines += [f"  {line}" for line in (*each.evidence, f"The smallest case: {each._sizes}.")]
        if self.checked:
            lines += ["", "Covered:", *(f"  {group}: {said}" for group, said in self.covered.items())]
            lines += ["Not covered:", *(f"  {gap}" for gap in self.not_covered)]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from ..report.bug import fragment

        return fragment(self)
