"""Work that widgets ask for: done in order on one other thread, and given up when it is no longer wanted."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from ..core import clock


@dataclass(eq=False)
class Job:
    """`stop` ends its work at the next chance. Once it is `overtaken`, it must also show nothing more."""

    kind: str
    stop: threading.Event = field(default_factory=threading.Event)
    overtaken: bool = False


class Jobs:
    """A queue of them. To `on_error`, a job that was cancelled has raised KeyboardInterrupt."""

    def __init__(self, on_error: Callable[[BaseException], None], on_busy: Callable[[bool], None]) -> None:
        self._on_error, self._on_busy = on_error, on_busy
        self._thread, self._lock = ThreadPoolExecutor(1), threading.RLock()
        self._open: list[Job] = []
        self._last: Future[None] | None = None

    def submit(self, kind: str, work: Callable[[Job], None]) -> None:
        """It starts when those before it have ended."""
        with self._lock:
            self._open.append(job := Job(kind))
            self._on_busy(True)
            self._last = self._thread.submit(self._run, job, work)
        if "google.colab" in sys.modules:  # Colab shows a widget's changes only while a cell or callback runs
            self.wait()

    def overtake(self, *kinds: str) -> None:
        """Give up the jobs of these kinds. From when this returns, they show nothing."""
        with self._lock:
            for job in self._open:
                if job.kind in kinds:
                    job.overtaken = True
                    job.stop.set()

    def cancel(self, announce: Callable[[], None] | None = None) -> None:
        """End them all, but let each show what it has. `announce` comes before that, if there are any."""
        with self._lock:
            if announce and self._open:
                announce()
            for job in self._open:
                job.stop.set()

    def wait(self) -> None:
        """Until the work in hand is done. An interrupt cancels it."""
        try:
            if self._last:
                self._last.result()
        except KeyboardInterrupt:
            self.cancel()
            raise

    @contextlib.contextmanager
    def showing(self, job: Job) -> Iterator[None]:
        """Around a job's changes to the widgets. An overtaken job ends here."""
        with self._lock:
            if job.overtaken:
                raise KeyboardInterrupt
            yield

    def _run(self, job: Job, work: Callable[[Job], None]) -> None:
        try:
            with clock.until(job.stop):
                work(job)
        except (Exception, KeyboardInterrupt) as error:
            if not job.overtaken:
                self._on_error(error)
        finally:
            with self._lock:
                self._open.remove(job)
                self._on_busy(bool(self._open))
