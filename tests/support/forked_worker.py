"""Starts the sandbox's child by forking a process that has already imported transformers.

That import takes a second of CPU, and a fork takes almost none. Each template still gets a process
of its own, which runs the real worker under its real limits on time and memory.
"""

import contextlib
import multiprocessing
import os
import sys
from multiprocessing import forkserver
from unittest import mock

from sidecar.template import worker

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["transformers.utils.chat_template_utils", worker.__name__])


class ForkedWorker:
    """As much of `subprocess.Popen` as the sandbox uses."""

    def __init__(self, command, *, env, **_pipes):
        assert command[-1] == worker.__name__
        with mock.patch.dict(os.environ, env):  # the libraries read these as they are imported
            forkserver.ensure_running()
        its_input, requests = _FORKS.Pipe(duplex=False)
        answers, its_output = _FORKS.Pipe(duplex=False)
        self._process = _FORKS.Process(target=_work, args=[its_input, its_output], daemon=True)
        with its_input, its_output, requests, answers:
            self._process.start()
            self.stdin, self.stdout = _as_text(requests, "w"), _as_text(answers, "r")

    def kill(self):
        self._process.kill()

    def wait(self):
        self._process.join()
        return self._process.exitcode

    def communicate(self):
        self.wait()
        self.stdout.close()
        with contextlib.suppress(BrokenPipeError):  # as Popen does, for what the child never read
            self.stdin.close()


def _as_text(connection, mode):
    return os.fdopen(os.dup(connection.fileno()), mode)


def _work(its_input, its_output):
    sys.stdin, sys.stdout = _as_text(its_input, "r"), _as_text(its_output, "w")
    worker.main()
