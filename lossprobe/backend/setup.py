"""Choosing, once, where a backend runs and which options it gets."""

import contextlib
import importlib.util
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.kernel import Named
from ..core.operation import Operation
from ..core.privacy import scrub
from ..running.child import Loaded
from ..running.devices import Environment, describe
from ..running.parameters import parameters_of
from ..running.runner import InChild, InProcess, Runner, refuse_inside_child
from ..running.shipping import pack, pack_by_file
from ..running.worker import Died, Shipment, release
from .adapt import options_of, signature_of
from .builtin import AUTO, Backend, built_in
from .subject import Subject


@dataclass(frozen=True)
class Setup:
    """A backend with its device, options and way of running. Nothing is started yet, so it can go to an executor."""

    op: Operation
    backend: Backend
    device: str
    options: Mapping[str, object]
    timeout: float
    warmup: int
    child: InChild | None  # None if it runs in this process
    trusted: bool = False  # it is this environment's torch, which is safe to import here
    notice: str = ""
    device_is_open: bool = False  # neither the user nor the backend has chosen it

    def start(self) -> Subject:
        """Find the device, load the kernel, and see which options it takes. A module runs where its tensors are."""
        backend = self.backend
        here = InProcess(backend.kernel, backend.adapter)
        runner: Runner = here if self.child is None or (self.trusted and self.device == "cpu") else self.child
        environment = self._describe(runner)
        may_move = self.device_is_open and not (backend.library or backend.python)  # a module, to its own device
        worth_loading = may_move or not environment.problem
        loaded = (here if backend.library else runner).load() if worth_loading else Loaded()
        if loaded.problem and runner.isolated and _is_at_hand(backend):
            self.close()
            return replace(self, child=None, notice=_in_place_notice(backend, loaded.problem)).start()
        lacks_gpu = backend.python and environment.problem  # another environment may have no torch for it
        if self.device_is_open and (home := "cpu" if lacks_gpu else loaded.parameters.device):
            return replace(self, device=home, device_is_open=False).start()
        return self._subject(runner, environment, loaded)

    def for_model(self, model: str) -> "Setup":
        """A built-in backend that has code for each model is told which."""
        takes_it = self.backend.library and "model" in options_of(self.op, parameters_of(self.backend.kernel)).names
        return replace(self, options={"model": model, **self.options}) if model and takes_it else self

    def prepare(self) -> None:
        """Have its child start, while this process has other things to do."""
        if self.child and not self.trusted:
            with contextlib.suppress(Died):  # `start` says why
                self.child.prepare()

    def unstarted(self, reason: str) -> Subject:
        """As a kernel that cannot run."""
        return self._subject(InProcess(self.backend.kernel, None), Environment(problem=reason), Loaded())

    def _subject(self, runner: Runner, environment: Environment, loaded: Loaded) -> Subject:
        backend = self.backend
        problem = f"the kernel could not be loaded: {loaded.problem}" if loaded.problem else environment.problem
        stated = {**(loaded.stated or {}), **backend.stated}
        facts = environment.facts | dict(backend.variables if backend.library else loaded.versions)
        return Subject(
            op=self.op,
            backend=backend,
            device=self.device,
            runner=runner,
            hazard_runner=self.child or runner,
            facts={name: scrub(value) for name, value in facts.items()},
            problem=scrub(problem),
            notice=self.notice,
            parameters=loaded.parameters,
            stated=stated,
            unwrapped=loaded.stated is not None,
            signature=signature_of(self.op, stated, loaded.parameters),
            asked=dict(self.options),
            timeout=self.timeout,
            warmup=self.warmup,
        )

    def _describe(self, runner: Runner) -> Environment:
        library, python = self.backend.library, self.backend.python
        if library and not python and not importlib.util.find_spec(library):
            return Environment(problem=f"{library} is not installed")
        if python and not Path(python).is_file():
            return Environment(problem=f"there is no Python at {python}")
        return describe(library, self.device) if self.trusted else runner.describe(library, self.device)

    @property
    def private_pool(self) -> str | None:
        """The name of a child that no other run shares."""
        return self.child.pool if self.child and self.child.pool != self.backend.library else None

    def portable(self) -> "Setup":
        """Without a user's function itself, which an executor's pickler might refuse. The child has its parcel."""
        if self.child is None or self.backend.library:
            return self
        return replace(self, backend=replace(self.backend, kernel=Named("", self.backend.name), adapter=None))

    def close(self) -> None:
        """End its child, unless that is shared."""
        if self.private_pool:
            release(self.private_pool)


def set_up(
    op: Operation,
    backend: Backend,
    device: object = None,
    options: Mapping[str, object] | None = None,
    isolate: bool | None = None,
    timeout: float = 300,
    warmup: int = 0,
) -> Setup:
    """Built-in backends share a long-lived child. A user's gets a new one, which sees their latest code.

    isolate: use a child always, never, or (None) for all but this environment's torch on ordinary input on the CPU.
    """
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if not (isinstance(warmup, int) and warmup >= 0):
        raise ValueError(f"warmup must be a number of calls, not {warmup!r}")
    setup = Setup(op, backend, backend.device_for(device), dict(options or {}), timeout, warmup, child=None)
    setup = replace(setup, device_is_open=str(device or AUTO) == AUTO and not backend.device)
    if isolate is False and not backend.python:
        return setup
    if backend.library:
        parcel = pack_by_file(backend.kernel)
    else:
        refuse_inside_child()
        try:
            parcel = pack(backend.kernel, foreign=bool(backend.python))
        except Exception as error:
            return replace(setup, notice=_in_place_notice(backend, f"{type(error).__name__}: {error}"))
    adapter = pack_by_file(backend.adapter) if backend.adapter else None
    shared = backend.library and not isolate and not adapter
    key = f"{op.name} {backend.kernel.__name__}" if shared else backend.name
    shipment = Shipment(key, parcel, adapter)
    child = InChild(shipment, backend.python, backend.library if shared else uuid.uuid4().hex, backend.variables)
    return replace(setup, child=child, trusted=isolate is None and backend.library == "torch" and not backend.python)


def check_arguments(op: Operation, setups: Sequence[Setup], device: object) -> None:
    """Warn of a device that nothing runs on, and refuse an option that no backend takes."""
    if str(device or "cpu") not in ("cpu", AUTO, *(setup.device for setup in setups)):
        tied = ", ".join(f"{setup.backend.name} runs on {setup.backend.device}" for setup in setups)
        warnings.warn(f"nothing runs on device {str(device)!r}: {tied}", stacklevel=3)
    known = {name for backend in built_in(op) for name in options_of(op, parameters_of(backend.kernel)).names}
    unknown = set(setups[0].options) - known
    if not unknown:
        return
    subjects = [setup.start() for setup in setups if not setup.backend.library]
    for name in sorted(unknown):
        if not any(subject.problem or subject.keywords.may_take(name) for subject in subjects):
            taken = ", ".join(sorted(known.union(*(subject.keywords.names for subject in subjects)))) or "none"
            raise ValueError(f"no {op.name} backend takes the option {name!r}; they take {taken}")


def _is_at_hand(backend: Backend) -> bool:
    """Whether this process holds the very function, and is the environment that it was meant for."""
    return not (backend.library or backend.python or isinstance(backend.kernel, Named))


def _in_place_notice(backend: Backend, problem: str) -> str:
    notice = scrub(f"{backend.name} runs in this process, with no time limit: it cannot be sent to a child ({problem})")
    warnings.warn(notice, stacklevel=2)
    return notice
