"""One started command, and what it left behind."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time

PATIENCE_SECONDS = 120  # generous, since tests share the machine


class Process:
    def __init__(self, prefix, argv, log, stats_file=None, **popen):
        self.line = shlex.join(argv)
        self._stdout = log.with_suffix(".out")
        self._stderr = log.with_suffix(".err")
        self._stats_file = stats_file
        popen.setdefault("stdin", subprocess.DEVNULL)
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.popen = subprocess.Popen(
                prefix + argv, stdout=stdout, stderr=stderr, start_new_session=True, **popen)

    @property
    def status(self):
        """The exit status, minus the signal that ended it, or None while it runs."""
        return self.popen.poll()

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def stats(self):
        """The lines of --stats, one dict for each process that used the device."""
        return [json.loads(line) for line in self._stats_file.read_text().splitlines()]

    def total(self, key):
        assert self.stats, f"nothing used the device:\n{self}"
        return sum(line[key] for line in self.stats)

    def finish(self, status=0, timeout=PATIENCE_SECONDS):
        """Waits for the end, and checks the exit status unless `status` is None."""
        __tracebackhide__ = True
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s: {self.line}") from None
        assert status in (None, self.status), f"exit status {self.status}: {self.line}"
        return self

    def wait_until(self, condition, what, timeout=PATIENCE_SECONDS):
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.status is None or condition(), f"ended before {what}: {self.line}"
            assert time.monotonic() < deadline, f"no {what} after {timeout} s: {self.line}"
            time.sleep(0.01)

    def wait_for_output(self, text):
        self.wait_until(lambda: text in self.stdout + self.stderr, f"output {text!r}")

    def signal(self, number):
        self.popen.send_signal(number)

    def stop(self):
        """Ends it and its children, leaving the launcher time to collect their counters."""
        if self.status is None:
            self.popen.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(3)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def __str__(self):
        text = f"$ {self.line}\n{self.stdout[-4000:]}{self.stderr[-4000:]}[status {self.status}]\n"
        if self._stats_file and self._stats_file.exists():
            for line in self.stats:
                text += f"{ {key: value for key, value in line.items() if value} }\n"
        return text
