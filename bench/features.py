"""Times each feature through its own interface, on a small input and on a large one.

`make bench` runs it; docs/performance.md explains it.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess as sp
import sys
import tempfile
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import rewrite
import uvloop
from cases import CASES, DEFAULTS, Setup, caller_key, caller_tables, plain
from load import SMALL, chat, get, post, streams, timed_in_turn
from probes import MODEL
from proxies import CACHE, FAKE, FIRST_OF_SEVERAL, PORT, ROOT, SIDECAR, UP, expect, running, usage
from targets import Target, show

import sidecar
from bench import DOCS, isolate

SIZES = (200_000, 2_000_000)
COMMANDS = (
    "--version",
    "models",
    f"explain {MODEL}",
    "check-config",
    f"doctor --upstream http://127.0.0.1:{UP}",
    f"export opencode --url http://127.0.0.1:{PORT}",
    f"launch claude --url http://127.0.0.1:{PORT}",
    "check-template templates/switch-and-strict-ladder.jinja",
    "demo",
)
# A stand-in template gets every check, but is never called verified.
EXIT_STATUS = {"check-template": 3}
# Two runs of one sidecar differ by about this much.
THE_SAME = 1.05


class Row(NamedTuple):
    name: str
    sizes: str
    milliseconds: list[float]


@dataclass(frozen=True)
class Rig:
    engine_core: int
    sidecar_core: int
    # How long each request is repeated for.
    seconds: float

    def engine(self, flags: str = "") -> contextlib.AbstractContextManager[object]:
        return running(f"upstream={FAKE} {flags}", UP, self.engine_core)

    @contextlib.contextmanager
    def serving(self, setup: Setup) -> Iterator[int]:
        """Yields the sidecar's process id."""
        with (
            self.engine(setup.engine_flags),
            running(f"{SIDECAR} {setup.sidecar_flags}", PORT, self.sidecar_core) as proc,
        ):
            yield proc.pid

    def cpu_ms(self, pid: int, requests: Sequence[bytes], port: int = PORT) -> float:
        """For each request, once all of them have been seen."""
        in_turn, seen = cycle(requests), 0
        while seen < len(requests):
            seen += len(timed_in_turn(port, in_turn, self.seconds / 10))
        before, count = usage(pid)[0], len(timed_in_turn(port, in_turn, self.seconds))
        return (usage(pid)[0] - before) / count / 1e3


def requests(rig: Rig) -> Iterator[Row]:
    for setup, cases in CASES.items():
        with rig.serving(setup) as pid:
            for case in cases:
                made = [case.make(size) for size in SIZES]
                for request in made:
                    expect(PORT, request, case.shown_by)
                yield Row(case.name, "200 KB, 2 MB", [rig.cpu_ms(pid, [it]) for it in made])


def streaming(rig: Rig) -> Iterator[Row]:
    for name, flags in (("A stream", ""), ("A mirrored stream", "--mirror-reasoning")):
        with rig.serving(Setup(flags)) as pid:
            figures = []
            for events in (100, 1000):
                before = usage(pid)[0]
                uvloop.run(streams(PORT, 16, events, gap=2))
                figures.append((usage(pid)[0] - before) / 16e3)
            yield Row(name, "100, 1,000 events", figures)


def policies(rig: Rig) -> tuple[list[Row], Target]:
    """The sidecars take turns, so that a slow spell of the machine falls on each alike."""
    settings = {
        "none": ("", 1),
        "defaults": (DEFAULTS, 1),
        "one": (caller_tables(1), 1),
        "many": (caller_tables(1000), 1000),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(rig.engine())
        turns = {}
        for port, (name, (text, callers)) in enumerate(settings.items(), FIRST_OF_SEVERAL):
            (path := CACHE / f"{name}.toml").write_text(text)
            spec = f"{SIDECAR} --config {shlex.quote(str(path))}".replace("sidecar", name, 1)
            pid = stack.enter_context(running(spec, port, rig.sidecar_core)).pid
            sent = [post(SMALL, key=caller_key(number)) for number in range(callers)]
            asks_for_more = post(chat("hi", reasoning_effort="max"), key=caller_key(callers - 1))
            expect(port, asks_for_more, "tier=medium" if "[callers" in text else "tier=xhigh")
            turns[name] = partial(rig.cpu_ms, pid, sent, port)
        rounds = [{name: turn() for name, turn in turns.items()} for _ in range(7)]
    ms = {name: statistics.median(found[name] for found in rounds) for name in settings}
    rows = [
        Row("No callers and no defaults", "1 KB", [ms["none"]]),
        Row("Four defaults", "1 KB", [ms["defaults"]]),
        Row(
            "Callers, each with a ceiling and a default",
            "1, 1,000 callers",
            [ms["one"], ms["many"]],
        ),
    ]
    ratio = statistics.median(found["many"] / found["one"] for found in rounds)
    return rows, Target("a 1 KB request with 1,000 callers, against one caller", ratio, THE_SAME)


def listings(rig: Rig) -> Iterator[Row]:
    figures = {
        path: list[float]() for path in ("/v1/models", "/sidecar/status", "/sidecar/metrics")
    }
    for loras in (0, 5000):
        with rig.serving(Setup(engine_flags=f"--loras {loras}")) as pid:
            for path, found in figures.items():
                found.append(rig.cpu_ms(pid, [get(path)]))
    return (Row(f"`{path}`", "0, 5,000 LoRAs", found) for path, found in figures.items())


def offline() -> Iterator[Row]:
    for name, convert in (("a dict", json.loads), ("bytes", bytes)):
        calls = (partial(sidecar.rewrite, convert(plain(size))) for size in SIZES)
        figures = [min(timeit.repeat(call, number=10, repeat=5)) * 100 for call in calls]
        yield Row(f"`sidecar.rewrite`, {name}", "200 KB, 2 MB", figures)
    figures = [rewrite.measure(lines).cpu_seconds * 1e3 for lines in (2000, 20_000)]
    yield Row("`sidecar rewrite`, lines of 2 KB", "2,000, 20,000 lines", figures)


def commands(rig: Rig) -> Iterator[Row]:
    with rig.serving(Setup()), tempfile.TemporaryDirectory() as programs:
        expect(PORT, post(SMALL), "Sidecar-Facts: verified")
        # An agent that ends at once, so that only the sidecar's part of a launch is timed.
        Path(programs, "claude").symlink_to(shutil.which("true") or "/bin/true")
        environment = {**os.environ, "PATH": programs + os.pathsep + os.environ["PATH"]}
        for line in COMMANDS:
            command = [str(Path(sys.executable).with_name("sidecar")), *line.split()]
            run = partial(sp.run, command, capture_output=True, cwd=ROOT, env=environment)
            if (first := run()).returncode != EXIT_STATUS.get(line.split()[0], 0):
                sys.exit(f"sidecar {line} failed:\n{(first.stdout + first.stderr).decode()}")
            fastest = min(timeit.repeat(run, number=1, repeat=3))
            yield Row(f"`sidecar {line.split()[0]}`", "wall time", [fastest * 1e3])
    found = re.search(r"renders in ([\d.]+) s", (CACHE / "sidecar.log").read_text())
    assert found, "the log no longer says how long the engine was asked for"
    yield Row("Verifying a model", "wall time", [float(found[1]) * 1e3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="repeat requests for 0.1 s, not 0.5 s")
    parser.add_argument("--save", action="store_true", help="write the figures to docs/")
    args, _ = parser.parse_known_args()
    isolate([])
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:-1] or cores)
    rig = Rig(cores[0], cores[-1], 0.1 if args.quick else 0.5)
    by_policy, target = policies(rig)
    rows = [*requests(rig), *by_policy, *streaming(rig), *listings(rig), *offline(), *commands(rig)]
    rows = [row._replace(milliseconds=[round(ms, 3) for ms in row.milliseconds]) for row in rows]
    for name, sizes, figures in rows:
        print(f"{name:44}{sizes:20}" + "".join(f"{ms:10.3f}" for ms in figures))
    show([target])
    if args.save:
        (DOCS / "features.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


if __name__ == "__main__":
    main()
