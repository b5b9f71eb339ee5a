"""Runs the real `sidecar` command, as an operator does."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "sidecar"]


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def told(self):
        return dict(item.split("=") for item in self.headers["Sidecar-Effort"].split(", "))


def call(port, path, body=None, headers=()):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as http_:
        data = None if body is None else json.dumps(body)
        sent = {"content-type": "application/json", **dict(headers)}
        http_.request("GET" if body is None else "POST", path, data, sent)
        reply = http_.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def run(*arguments, env=(), cwd=None):
    command = [*COMMAND, *map(str, arguments)]
    environment = {**os.environ, **dict(env)}
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=120
    )


class Running:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        listening = r"listening on http://\S+:(\d+) for"
        wait_for(lambda: re.search(listening, self.log) or process.poll() is not None)
        assert process.poll() is None, self.log
        self.port = int(re.search(listening, self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log_path.read_text()

    def call(self, path, body=None, headers=()):
        return call(self.port, path, body, headers)

    def metric(self, name):
        text = self.call("/sidecar/metrics").content.decode()
        return sum(map(float, re.findall(rf"^{re.escape(name)}\S* (\S+)$", text, re.M)))


@contextlib.contextmanager
def started(command, env=(), **popen):
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "log")
        with log_path.open("w") as log:
            environment = {**os.environ, **dict(env)}
            process = subprocess.Popen(
                list(map(str, command)), stderr=log, env=environment, **popen
            )
        try:
            yield Running(process, log_path)
        finally:
            process.kill()
            process.wait()


def serving(upstream, *flags, **options):
    return started([*COMMAND, "serve", "--upstream", upstream, "--port", "0", *flags], **options)
