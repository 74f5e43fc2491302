"""One finding for each fault, however many probes hit it."""

from dataclasses import dataclass, field, replace

from ..operation import Call, Case, Probe, batch_size
from ..running.invoke import Result
from ..trial import Trial
from ..verdict import Cause, Judgement, Verdict
from .diagnose import Diagnosis, also_needed, diagnose, features, minimise
from .lab import NOT_NUMERICAL, Lab
from .shrink import shrink

_DIAGNOSING, _SHRINKING = 60.0, 15.0  # seconds for one fault
_MOST_DIAGNOSES = 12


@dataclass(frozen=True, eq=False)
class Finding:
    verdict: Verdict
    cause: Cause
    hazard: bool
    summary: str
    evidence: tuple[str, ...]
    case: Case = field(repr=False)
    _trial: Trial = field(repr=False)
    _labels: tuple[int, ...] = field(default=(), repr=False)  # every invalid label that was not refused

    @property
    def _sizes(self) -> str:
        return ", ".join(f"{name} {size:,}" for name, size in self.case.sizes.items())


@dataclass
class _Fault:
    diagnosis: Diagnosis
    everywhere: bool  # it showed on plain input, so it explains any failure of its kind
    probes: list[str]
    more: list[Diagnosis] = field(default_factory=list)

    def covers(self, trial: Trial) -> bool:
        mine, theirs = self.diagnosis.trial.judgement.symptom, trial.judgement.symptom
        if "label" in (mine, theirs) or trial.call.label is not None:
            return self.everywhere and mine == theirs  # a kernel that never works says nothing about labels
        alike = mine == theirs or (mine not in (*NOT_NUMERICAL, "grad") and theirs not in NOT_NUMERICAL)
        if self.everywhere and alike:
            return True
        numerical = mine not in NOT_NUMERICAL and theirs not in NOT_NUMERICAL
        return (alike or numerical) and any(each.covers(trial.call) for each in (self.diagnosis, *self.more))


@dataclass
class Casebook:
    lab: Lab
    faults: list[_Fault] = field(default_factory=list)
    conventions: dict[Cause, Trial] = field(default_factory=dict)
    faint: list[tuple[str, Trial]] = field(default_factory=list)  # barely over budget: explained last, if need be
    diagnoses: int = 0
    stray_crashes: list[str] = field(default_factory=list)  # probes whose crash a fresh process did not repeat

    def would_crash(self, call: Call) -> bool:
        """Whether a known fault would kill or hang the process on this call, which costs seconds and says nothing."""
        for fault in self.faults:
            known = fault.diagnosis
            if known.trial.result.fatal and known.trial.call.label is None and not known.trial.call.hazard:
                same = [each for each in features(self.lab) if each.cause is known.cause]
                if fault.everywhere or known.covers(call) or any(each.shows_in(call) for each in same):
                    return True
        return False

    def note(self, probe: Probe, trial: Trial) -> None:
        name = f"{probe.group}: {probe.name}"
        if (crash := trial.result.unconfirmed) and not (crash.exhausted or trial.call.hazard):
            self._note_stray_crash(name, trial, crash)
        if not trial.failed:
            for cause in () if trial.call.hazard else trial.judgement.conventions:
                earlier = self.conventions.setdefault(cause, trial)
                if cause is Cause.REDUCTION and probe.group == "padding" and batch_size(earlier.call.case) == 1:
                    self.conventions[cause] = trial  # only a ragged batch tells one reduction from another
        elif trial.ratio < 10 and len(self.faint) < 20:
            self.faint.append((name, trial))
        else:
            self._explain(name, trial)

    def _note_stray_crash(self, name: str, trial: Trial, crash: Result) -> None:
        """One may be the machine's doing. Two are the kernel's: that is how damage to memory shows."""
        self.stray_crashes.append(name)
        if len(self.stray_crashes) == 2:
            judgement = Judgement(Verdict.CRASH, crash.message, symptom="crash")
            crashed = Trial(replace(trial.call, repeats=2), trial.exact, crash, judgement)
            summary = "The kernel crashes now and then, on calls that a fresh process gets right."
            found = Diagnosis(Cause.NON_DETERMINISTIC, crashed, lambda each: "", summary)
            self.faults.append(_Fault(found, True, self.stray_crashes))

    def settle(self) -> None:
        """Explain the faint failures, the clearest first."""
        for name, trial in sorted(self.faint, key=lambda each: -each[1].ratio):
            self._explain(name, trial)
        self.faint.clear()

    def _attribute(self, trial: Trial, faults: list[_Fault]) -> tuple[_Fault | None, Trial]:
        """The known fault that accounts for a failure, or else the failure without the known faults' features."""
        for fault in faults:
            if fault.covers(trial):
                return fault, trial
        for fault in faults if trial.call.label is None else ():
            for feature in features(self.lab):
                if feature.cause is not fault.diagnosis.cause:
                    continue
                if without := feature.without(trial.call):
                    costly = without.case.values.size > max(2 * trial.call.case.values.size, 10**6)
                    if costly or not self.lab.persists(trial, other := self.lab.run(without)):
                        return fault, trial
                    trial = other
                elif feature.shows_in(trial.call):  # but the experiment would be too large
                    return fault, trial
        return None, trial

    def _explain(self, name: str, trial: Trial) -> None:
        self.lab.allow(_DIAGNOSING)
        hazard = bool(trial.call.hazard)
        fault, trial = self._attribute(trial, self._able(hazard))
        if fault is None and self.diagnoses >= _MOST_DIAGNOSES and not hazard:
            fault = next(iter(self._able(False)), None)
        if fault is None:
            self.diagnoses += 1
            found = diagnose(self.lab, trial)
            able = self._able(bool(found.trial.call.hazard))
            if fault := next((each for each in able if each.diagnosis.same_fault(found)), None):
                fault.more.append(found)
            else:
                plain = not any(
                    each.shows_in(found.trial.call) for each in features(self.lab) if each.cause is found.cause
                )
                everywhere = found.cause in (Cause.GRADIENT_SCALE, Cause.MUTATES_INPUT) or (
                    plain
                    and name.startswith("basic")
                    and found.cause is not Cause.SIZE_THRESHOLD
                    and not found.covers(trial.call)
                )
                self.faults.append(fault := _Fault(found, everywhere, []))
                if everywhere:
                    self.lab.known.add(found.trial.judgement.symptom)
        fault.probes.append(name)

    def _able(self, hazard: bool) -> list[_Fault]:
        """A fault that was seen only on a hazard cannot excuse an ordinary failure."""
        return [fault for fault in self.faults if hazard or not fault.diagnosis.trial.call.hazard]

    def findings(self) -> tuple[Finding, ...]:
        self.settle()
        for fault in [
            each for each in self.faults if each.diagnosis.cause is Cause.UNEXPLAINED and not each.everywhere
        ]:
            self.lab.allow(_SHRINKING)  # a later probe may have shown the same fault more clearly
            named = [each for each in self._able(bool(fault.diagnosis.trial.call.hazard)) if each is not fault]
            if owner := self._attribute(fault.diagnosis.trial, named)[0]:
                owner.probes += fault.probes
                self.faults.remove(fault)
        found = sorted(map(self._of_fault, self.faults), key=lambda finding: finding.hazard)
        # An output that is wrong everywhere can equal a convention by chance.
        trusted = not any(
            fault.everywhere and fault.diagnosis.trial.judgement.symptom == "loss" for fault in self.faults
        )
        return (*found, *(self._of_convention(*each) for each in self.conventions.items() if trusted))

    def _of_fault(self, fault: _Fault) -> Finding:
        self.lab.allow(_SHRINKING)
        found = minimise(self.lab, fault.diagnosis, {each.diagnosis.cause for each in self.faults if each is not fault})
        trial, probes = found.trial, fault.probes
        evidence = [f"On the smallest case, {trial.detail}."]
        for other in fault.more if found.cause is not Cause.UNEXPLAINED else ():
            evidence.append(f"Also, {other.trial.detail}." if other.summary == found.summary else other.summary)
        if needed := also_needed(self.lab, found):
            evidence.append(f"The smallest case also needs {' and '.join(needed)}.")
        if found.ruled_out:
            evidence.append(f"Ruled out: {', '.join(found.ruled_out)}.")
        if trial.result.route:
            evidence.append(f"torch ran its {trial.result.route} kernel.")
        evidence.append(f'Seen on {len(probes)} probe{"s" * (len(probes) > 1)}, first on "{probes[0]}".')
        labels = tuple(label for each in (found, *fault.more) if (label := each.trial.call.label) is not None)
        hazard, lines = bool(trial.call.hazard), tuple(dict.fromkeys(evidence))
        return Finding(trial.verdict, found.cause, hazard, found.summary, lines, trial.call.case, trial, labels)

    def _of_convention(self, cause: Cause, trial: Trial) -> Finding:
        def holds(other: Trial) -> bool:
            same = other.judgement.conventions.get(cause) == said
            return same and other.verdict is Verdict.CONVENTION and not other.call.hazard

        said = trial.judgement.conventions[cause]
        self.lab.allow(_SHRINKING / 5)
        trial = shrink(self.lab, replace(trial, call=replace(trial.call, repeats=1)), holds)
        summary = f"{said[0].upper()}{said[1:]}; allowing for that, it is right."
        return Finding(Verdict.CONVENTION, cause, False, summary, (), trial.call.case, trial)
