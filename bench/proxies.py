"""Installs, starts and watches the proxies that are compared."""

import contextlib
import os
import re
import shlex
import signal
import subprocess as sp
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from load import KEY, chat, head_of_reply, post, timed
from probes import MODEL

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "effort-sidecar", "bench")
ROOT = Path(__file__).resolve().parents[1]
# Ratios differ between machines, so a fixed commit of the sidecar itself is in every run.
EARLIER = "212b638"
UP, PORT, DIRECT = 18100, 18101, 18103
# For proxies that are up at the same time.
FIRST_OF_SEVERAL = 18110
# With its default settings, so the log, metrics, learning, repairs and token counts are on.
SIDECAR = f"sidecar={shlex.quote(sys.executable)} -m sidecar serve "
SIDECAR += "--port {port} --upstream {upstream}"
FAKE = shlex.join([sys.executable, str(ROOT / "bench" / "upstream.py"), "{port}"])
PIP = "uv venv -q -p 3.11 && uv pip install -q -p .venv --compile-bytecode "
PEERS = {  # name: (install command, start command), both run in CACHE/name
    "nginx": ("apt-get download nginx && dpkg -x nginx_*.deb .", "usr/sbin/nginx -p . -c conf"),
    "nginx-lua": (
        "apt-get download nginx libnginx-mod-http-lua libnginx-mod-http-ndk libluajit2-5.1-2 "
        "libluajit2-5.1-common libpcre3 lua-cjson lua-resty-core lua-resty-lrucache && "
        'for deb in *.deb; do dpkg -x "$deb" .; done && ln -s usr/lib/*-linux-* libs',
        f"env LD_LIBRARY_PATH=libs:lib/{os.uname().machine}-linux-gnu usr/sbin/nginx -p . -c conf",
    ),
    EARLIER: (
        f"git -C {shlex.quote(str(ROOT))} archive {EARLIER} | tar -x",
        shlex.quote(sys.executable) + " -m sidecar serve --port {port} --upstream {upstream}",
    ),
    "vllm-router": (
        PIP + "vllm-router==0.1.17",
        ".venv/bin/vllm-router --host 127.0.0.1 --port {port} --worker-urls {upstream} --policy "
        "round_robin --log-level error --prometheus-host 127.0.0.1 --prometheus-port 18102",
    ),
    "litellm": (
        PIP + "'litellm[proxy]==1.108.22'",
        f"env LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOG=ERROR LITELLM_MASTER_KEY={KEY} "
        ".venv/bin/litellm --host 127.0.0.1 --port {port} --telemetry False --config conf",
    ),
}
NGINX = f"""daemon off; master_process off; pid pid; error_log stderr;
events {{ worker_connections 8192; }} http {{ access_log off; client_max_body_size 0;
client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
scgi_temp_path t; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
proxy_request_buffering off; client_body_buffer_size 256k;
upstream u {{ server 127.0.0.1:{UP}; keepalive 256; }}
server {{ listen 127.0.0.1:{{port}} backlog=4096; location / {{ proxy_pass http://u; }} }} }}"""
# The same nginx, moving the effort into the kwargs: the fastest peer that does the sidecar's job.
LUA = """access_by_lua_block { local json = require "cjson" ngx.req.read_body()
local body = json.decode(ngx.req.get_body_data())
body.chat_template_kwargs = { enable_thinking = true, reasoning_effort = body.reasoning_effort }
body.reasoning_effort = nil ngx.req.set_body_data(json.encode(body)) } proxy_pass"""
LUA_PATHS = 'lua_package_path "usr/share/lua/5.1/?.lua;;"; lua_package_cpath "libs/lua/5.1/?.so;;";'
NGINX_LUA = "".join(
    f"load_module usr/lib/nginx/modules/{name}_module.so;\n"
    for name in ("ndk_http", "ngx_http_lua")
) + NGINX.replace("256k;", f"16m; {LUA_PATHS}").replace("proxy_pass", LUA)
LITELLM = f"""model_list: [{{model_name: {MODEL}, litellm_params:
  {{model: hosted_vllm/{MODEL}, api_base: "http://127.0.0.1:{UP}/v1"}}}}]"""
CONFS = {"nginx": NGINX, "nginx-lua": NGINX_LUA, "litellm": LITELLM}


def install(name: str) -> None:
    (CACHE / name).mkdir(parents=True, exist_ok=True)
    if not (CACHE / name / "installed").exists():
        sp.run(f"{PEERS[name][0]} && touch installed", shell=True, cwd=CACHE / name, check=True)


def peak_memory(pid: int) -> float:
    """The most MB that the process has held."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def usage(pid: int) -> tuple[float, float]:
    """CPU µs and RSS MB, summed over the processes led by `pid`."""
    nanoseconds = pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stat = path.read_text().rpartition(")")[2].split()
            if int(stat[3]) == pid:
                threads = path.parent.glob("task/*/schedstat")
                nanoseconds += sum(int(thread.read_text().split()[0]) for thread in threads)
                pages += int(stat[21])
    return nanoseconds / 1e3, pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def expect(port: int, request: bytes, header: str) -> None:
    """Stops the run rather than time a feature that is not at work."""
    if header not in (head := head_of_reply(port, request)):
        sys.exit(f"The reply should say {header!r}, but its head is:\n{head}")


def expect_defaults_at_work(port: int) -> None:
    late_system_message = post(
        chat("go", *({"role": r, "content": "a"} for r in ("user", "system")))
    )
    expect(port, late_system_message, "Sidecar-Facts: verified")
    expect(port, late_system_message, "Sidecar-Repairs: system-messages")


@contextlib.contextmanager
def running(spec: str, port: int, core: int) -> Iterator[sp.Popen[bytes]]:
    """Start a peer or `name=command`, wait for its first 200, and kill its group afterwards."""
    name, _, command = spec.partition("=")
    if name in CONFS and not command:
        (CACHE / name / "conf").write_text(CONFS[name].replace("{port}", str(port)))
    line = (command or PEERS[name][1]).replace("{port}", str(port))
    argv = shlex.split(f"taskset -c {core} " + line.replace("{upstream}", f"http://127.0.0.1:{UP}"))
    cwd, deadline = None if command else CACHE / name, time.monotonic() + 90
    with open(CACHE / f"{name}.log", "w") as log:
        proc = sp.Popen(argv, cwd=cwd, stdout=log, stderr=log, start_new_session=True)
    try:
        while True:
            with contextlib.suppress(ConnectionError):
                timed(port, post(chat("hi")), 0)
                break
            assert proc.poll() is None and time.monotonic() < deadline, f"see {log.name}"
            time.sleep(0.005)
        yield proc
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(proc.pid, signal.SIGKILL)
        proc.wait()
