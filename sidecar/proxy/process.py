"""The server as a long-lived process: signals, reloads, systemd, and the process's own limits."""

import asyncio
import contextlib
import ctypes
import gc
import os
import platform
import resource
import signal
import socket
from collections.abc import Callable
from dataclasses import replace

from yarl import URL

from sidecar import __version__
from sidecar.config.settings import OPTIONS, Settings, flag_name
from sidecar.effort.planning import Rules
from sidecar.errors import SidecarError
from sidecar.proxy.bodies import LARGEST_ON_THE_HEAP
from sidecar.proxy.handler import Config
from sidecar.proxy.log import Log
from sidecar.proxy.server import Server

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


async def run(
    config: Config,
    upstream: URL,
    log: Log,
    read_settings: Callable[[], Settings],
    build_rules: Callable[[Settings], Rules],
) -> None:
    _tune()
    loop = asyncio.get_running_loop()
    stop, reload = asyncio.Event(), asyncio.Event()
    server = Server(config, upstream, log)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(
            number, lambda: server.stop_waiting() if stop.is_set() else stop.set()
        )
    loop.add_signal_handler(signal.SIGHUP, reload.set)

    async def reload_when_asked() -> None:
        while await reload.wait():
            reload.clear()
            await _reload(server, log, read_settings, build_rules)

    async with server:
        reloader = asyncio.create_task(reload_when_asked())
        log.event("info", f"sidecar {__version__} is listening on {server.url} for {upstream}")
        _notify_systemd("READY=1")
        await stop.wait()
        _notify_systemd("STOPPING=1")
        reloader.cancel()
        drain = server.proxy.config.settings.drain
        log.event("info", f"Stopping; open requests have {drain:g} s to finish.")


async def _reload(
    server: Server,
    log: Log,
    read_settings: Callable[[], Settings],
    build_rules: Callable[[Settings], Rules],
) -> None:
    proxy = server.proxy
    fixed = {
        key: getattr(proxy.config.settings, key)
        for key, option in OPTIONS.items()
        if not option.reloads
    }
    try:
        written = await asyncio.to_thread(read_settings)
        settings = replace(written, **fixed)
        proxy.config = Config(settings, await asyncio.to_thread(build_rules, settings))
    except SidecarError as error:
        proxy.metrics.reloads.labels("failed").inc()
        log.event("error", f"Reload failed, so the old settings stay. {error}")
        return
    proxy.metrics.reloads.labels("ok").inc()
    log.event("info", "Reloaded the settings.")
    if waiting := [flag_name(key) for key in fixed if getattr(written, key) != fixed[key]]:
        log.event("warning", f"A change to {', '.join(waiting)} needs a restart.")


def _notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s:
            s.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def _tune() -> None:
    # A stream takes two descriptors, and the usual soft limit is 1024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # By default glibc maps and unmaps every large buffer, which doubles the cost of a large body.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, LARGEST_ON_THE_HEAP)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * LARGEST_ON_THE_HEAP)
    gc.freeze()
