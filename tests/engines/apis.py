"""The three APIs as their clients speak them."""

import json

from tests.support.core import CHAT, MESSAGES, QWEN, RESPONSES

TURNS = [{"role": "user", "content": "2+2?"}]
APIS = (CHAT, RESPONSES, MESSAGES)


def request(path, level=None, model=QWEN, **fields):
    word = "none" if level == "off" else level
    if "responses" in path:
        body, asked = {"input": "2+2?", "max_output_tokens": 40}, {"reasoning": {"effort": word}}
    elif "messages" in path:
        body, asked = {"messages": TURNS}, {"output_config": {"effort": word}}
        body |= {} if "count_tokens" in path else {"max_tokens": 40}
        asked = {"thinking": {"type": "disabled"}} if level == "off" else asked
    else:
        body, asked = {"messages": TURNS, "max_tokens": 40}, {"reasoning_effort": word}
    return {"model": model, **body, **(asked if level else {}), **fields}


def answer_and_thought(reply):
    if "choices" in reply:
        message = reply["choices"][0]["message"]
        thought = message.get("reasoning") or message.get("reasoning_content")
        return (message["content"] or "").strip(), thought or ""
    blocks = reply.get("output") or reply["content"]
    thoughts = [block for block in blocks if block["type"] in ("reasoning", "thinking")]
    parts = [
        part for block in blocks if block not in thoughts for part in block.get("content", [block])
    ]
    return "".join(part["text"] for part in parts).strip(), json.dumps(thoughts)


def prompt_tokens(reply):
    usage = reply["usage"]
    cached = sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    return usage.get("prompt_tokens", usage.get("input_tokens", 0)) + cached
