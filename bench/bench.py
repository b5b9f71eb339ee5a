"""Compares the sidecar with other proxies. `make bench` runs it; docs/performance.md explains it.

Needs Linux, wrk and uv. The peers are installed once; then everything runs in a network namespace
with only loopback. The proxies use the last core, one at a time. A direct call goes to a second
fake engine on that core.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess as sp
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import uvloop
from chart import draw
from load import KEY, bodies, image, longest_stall, post, streams, timed
from proxies import (
    CACHE,
    DIRECT,
    EARLIER,
    FAKE,
    FIRST_OF_SEVERAL,
    PEERS,
    PORT,
    SIDECAR,
    UP,
    expect_defaults_at_work,
    install,
    peak_memory,
    running,
    usage,
)
from targets import Target, show

USUAL_PEERS = ["nginx", "nginx-lua", EARLIER]
DOCS = Path(__file__).parents[1] / "docs"
TURN_SECONDS = 0.25
STREAMS, EVENTS = 256, 120
# A figure, a peer, and the most that the sidecar should take as a multiple of that peer's.
TARGETS = (
    ("SSE CPU µs/event", "nginx", 1.25),
    ("1KB CPU µs/request", "nginx", 3.0),
    ("1KB CPU µs/request", EARLIER, 0.9),
    ("200KB CPU µs/request", "nginx-lua", 0.30),
    ("8MB CPU µs/request", "nginx-lua", 0.25),
)


Figures = dict[str, float]


def measure_in_turns(
    specs: Sequence[str], core: int, turns: int, loads: dict[str, bytes]
) -> dict[str, Figures]:
    """All the proxies stay up and take short turns, so that a slow spell falls on each alike."""
    ports = {spec: port for port, spec in enumerate(specs, FIRST_OF_SEVERAL)}
    found: dict[str, list[Figures]] = {spec: [] for spec in (*specs, "direct")}
    with contextlib.ExitStack() as stack:
        pids = {spec: stack.enter_context(running(spec, ports[spec], core)).pid for spec in specs}
        expect_defaults_at_work(ports[SIDECAR])
        for size, body in loads.items():
            for _ in range(3 * turns):
                for spec in specs:
                    found[spec].append(measure_requests(size, body, ports[spec], pids[spec]))
                found["direct"].append(latencies(size, timed(DIRECT, post(body), TURN_SECONDS)))
        for _ in range(turns):
            for spec in specs:
                found[spec].append(measure_streams(ports[spec], pids[spec]))
    return {spec: medians_of(figures) for spec, figures in found.items()}


def measure_requests(size: str, body: bytes, port: int, pid: int) -> Figures:
    timed(port, post(body), TURN_SECONDS / 5)
    cpu, took = usage(pid)[0], timed(port, post(body), TURN_SECONDS)
    return {f"{size} CPU µs/request": (usage(pid)[0] - cpu) / len(took), **latencies(size, took)}


def latencies(size: str, took: list[float]) -> Figures:
    return {f"{size} latency p{p}, µs": took[len(took) * p // 100] for p in (50, 99)}


def measure_streams(port: int, pid: int) -> Figures:
    cpu, start = usage(pid)[0], time.monotonic()
    uvloop.run(streams(port, STREAMS, EVENTS))
    return {
        "SSE CPU µs/event": (usage(pid)[0] - cpu) / (STREAMS * EVENTS),
        "SSE duration, % of paced": (time.monotonic() - start) / (EVENTS * 0.025) * 100,
    }


def measure_start(spec: str, core: int) -> Figures:
    start = time.monotonic()
    with running(spec, PORT, core) as proc:
        took = time.monotonic() - start
        return {"start to first 200, ms": took * 1e3, "RSS idle, MB": usage(proc.pid)[1]}


def measure_under_load(spec: str, core: int, loads: dict[str, bytes]) -> Figures:
    out: Figures = {}
    with running(spec, PORT, core) as proc:
        for size, body in loads.items():
            out |= measure_many_at_once(proc.pid, size, body)
    return out


def medians_of(measured: list[Figures]) -> Figures:
    keys = dict.fromkeys(key for figures in measured for key in figures)
    return {
        key: round(statistics.median(figures[key] for figures in measured if key in figures), 1)
        for key in keys
    }


def measure_many_at_once(pid: int, size: str, body: bytes) -> Figures:
    lua = f'wrk.method="POST" wrk.body=[==[{body.decode()}]==] wrk.headers.Authorization='
    lua += f'"Bearer {KEY}" wrk.headers["Content-Type"]="application/json"'
    (CACHE / "post.lua").write_text(lua)
    url = f"http://127.0.0.1:{PORT}/v1/chat/completions"
    wrk = f"wrk -t1 -c64 -d{6 if size == '8MB' else 2} -s post.lua {url}"
    load, peak = sp.Popen(wrk.split(), cwd=CACHE, stdout=sp.PIPE), 0.0
    while load.poll() is None:
        peak = max(peak, usage(pid)[1])
        time.sleep(0.1)
    text = load.communicate()[0].decode()
    failed = re.search(r"Non-2xx|(connect|read|write) [1-9]", text)
    rate = float("nan" if failed else re.findall(r"sec: +(\S+)", text)[0])
    return {f"{size} x64 requests/s": rate, f"{size} x64 peak RSS, MB": peak}


def measure_large(core: int) -> Figures:
    """The sidecar alone, and a new one for each size, so that each peak is that size's own."""
    out = {}
    for megabytes in 10, 20, 40, 80:
        request = post(image(megabytes))
        with running(SIDECAR, PORT, core) as proc:
            cpu, idle = usage(proc.pid)
            count = len(timed(PORT, request, 1.5))
            out[f"{megabytes}MB CPU ms/request"] = (usage(proc.pid)[0] - cpu) / count / 1e3
            out[f"{megabytes}MB added peak RSS, MB"] = peak_memory(proc.pid) - idle
    with running(SIDECAR, PORT, core) as proc:
        idle = usage(proc.pid)[1]
        uvloop.run(streams(PORT, 1000, 12, gap=200))
        out["1,000 streams added RSS, MB"] = peak_memory(proc.pid) - idle
    request = post(image(64))
    with running(SIDECAR, PORT, core):
        out["64MB longest stall, ms"] = max(longest_stall(PORT, request) for _ in range(5))
    return out


def isolate(specs: list[str]) -> None:
    """Install the named peers, then restart this script where only loopback exists."""
    if [name for _, name in socket.if_nameindex()] == ["lo"] and os.environ.get("BENCH_INSIDE"):
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in PEERS.keys() & specs:
        install(name)
    shell = 'ip link set lo up && ulimit -n 16384 && BENCH_INSIDE=1 exec "$@"'
    unshare = ["unshare", "-rn" if os.geteuid() else "-n", "sh", "-c", shell, "sh"]
    os.execvp("unshare", [*unshare, sys.executable, *sys.argv])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", nargs="*", metavar="PEER|NAME=COMMAND", default=USUAL_PEERS)
    parser.add_argument("--quick", action="store_true", help="few turns, for rough figures")
    parser.add_argument("--save", action="store_true", help="write the figures and chart to docs/")
    args = parser.parse_args()
    isolate(args.peers)
    cores, loads = sorted(os.sched_getaffinity(0)), bodies()
    os.sched_setaffinity(0, cores[:-1] or cores)
    specs, core = (SIDECAR, *args.peers), cores[-1]
    rounds = range(1 if args.quick else 3)
    with running(f"upstream={FAKE}", UP, cores[0]), running(f"direct={FAKE}", DIRECT, core):
        found = measure_in_turns(specs, core, 1 if args.quick else 7, loads)
        # The earlier commit is here for the targets alone.
        reported = [spec for spec in specs if spec != EARLIER]
        for spec in reported:
            found[spec] |= medians_of([measure_start(spec, core) for _ in rounds])
        found[SIDECAR] |= medians_of([measure_large(core) for _ in rounds])
        for spec in reported:  # last, as wrk leaves unfinished requests behind
            found[spec] |= medians_of([measure_under_load(spec, core, loads) for _ in rounds])
    medians = {spec.partition("=")[0]: figures for spec, figures in found.items()}
    print(f"{'median':26}" + "".join(f"{name:>13}" for name in medians))
    for key in medians["sidecar"]:
        row = (f"{figures[key]:,.1f}" if key in figures else "" for figures in medians.values())
        print(f"{key:26}" + "".join(f"{cell:>13}" for cell in row))
    show(
        Target(f"{key}, against {peer}", medians["sidecar"][key] / medians[peer][key], at_most)
        for key, peer, at_most in TARGETS
        if peer in medians
    )
    if args.save:
        medians.pop(EARLIER, None)
        (DOCS / "performance.json").write_text(json.dumps(medians, indent=1) + "\n")
        del medians["direct"]
        draw(medians, DOCS / "performance.svg")


if __name__ == "__main__":
    main()
