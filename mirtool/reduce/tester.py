"""Runs the user's test on candidates, each in a process group and a scratch folder of its own."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Timer

from mirtool.errors import MirError


class StoppedError(Exception):
    """Somebody asked the tester to stop."""


class Trial:
    """One run of the test, which starts at once."""

    def __init__(self, command: Sequence[str], path: Path, seconds: float, log: Path | None) -> None:
        self.folder = path.parent
        self.timed_out = False
        # A test that is killed cannot remove its temporary files, so they go where ours do.
        environment = {**os.environ, "TMPDIR": str(self.folder)}
        with open(log or os.devnull, "wb") as output:
            self.process = subprocess.Popen(
                [*command, str(path)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        self._timer = Timer(seconds, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def _expire(self) -> None:
        self.timed_out = self.process.poll() is None
        self.kill()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._timer.cancel()
        self.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class Tester:
    """Candidates get `file_name`, in folders below `scratch`."""

    def __init__(self, command: Sequence[str], scratch: Path, file_name: str, seconds: float) -> None:
        self.seconds = seconds
        self.runs = 0
        self.timeouts = 0
        self._command = command
        self._scratch = scratch
        self._file_name = file_name
        self._running: list[Trial] = []
        self._is_stopped = False

    def start(self, text: str, log: Path | None = None) -> Trial:
        try:
            path = Path(tempfile.mkdtemp(dir=self._scratch), self._file_name)
            path.write_bytes(text.encode(errors="surrogateescape"))
        except OSError as error:
            raise MirError(f"cannot write a candidate to {self._scratch}: {error.strerror}") from None
        try:
            trial = Trial(self._command, path, self.seconds, log)
        except OSError as error:
            raise MirError(f"cannot run the test '{self._command[0]}': {error.strerror}") from None
        self._running.append(trial)
        return trial

    def passes(self, trial: Trial) -> bool:
        """Waits for the verdict."""
        self.check_stop()
        status = trial.process.wait()
        self.check_stop()
        self._running.remove(trial)
        trial.close()
        self.runs += 1
        self.timeouts += trial.timed_out
        return status == 0

    def cancel(self) -> None:
        while self._running:
            self._running.pop().close()

    def stop(self) -> None:
        """Safe in a signal handler: it raises nothing, so it cannot strike between a process's start and its record."""
        self._is_stopped = True
        for trial in self._running:
            trial.kill()

    def check_stop(self) -> None:
        if self._is_stopped:
            raise StoppedError
