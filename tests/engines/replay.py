"""Replays requests captured from 11 real clients, and scores the prompts that the engine built.

In client-requests.jsonl, prompts, tools and ids are stand-ins, while key order, roles and thinking
fields are exact. `want` is model-labelled: the tier on Qwen3.8-27B, `on` for any thinking tier,
`refused` for a 400, or null for a request that is no generation for that model.
"""

import json
from pathlib import Path

from tests.support.core import QWEN
from tests.support.process import call
from tests.support.real_engine import KEY, qwen_tier_in

_LINES = Path(__file__).with_name("client-requests.jsonl").read_text().splitlines()
ROWS = [row for row in map(json.loads, _LINES) if row["want"]]


def misses(port, engine, name=QWEN):
    outcomes = ((row, _outcome(row, port, engine, name)) for row in ROWS)
    return [
        f"{row['client']}, {row['setting']}, {row['path']}: wanted {row['want']}, got {got}"
        for row, got in outcomes
        if got != row["want"]
    ]


def _outcome(row, port, engine, name):
    dropped = ("accept-encoding", "authorization")
    headers = {key: value for key, value in row["headers"].items() if key not in dropped}
    body = {**row["body"], "model": row["body"]["model"].replace(QWEN, name)}
    with engine.prompts() as prompts:
        reply = call(port, row["path"], body, {**headers, **KEY})
    if reply.status != 200:
        refused = (row["want"], reply.status) == ("refused", 400)
        return "refused" if refused else f"{reply.status} {reply.content[:160]}"
    tier = qwen_tier_in(prompts[0]) if prompts else "no prompt"
    return "on" if row["want"] == "on" and prompts and tier != "off" else tier
