"""Gives the mock engine a template and vLLM's render routes. One token is one byte."""

import functools
import json

from aiohttp import web
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.core import CHAT
from tests.support.mock_engine import RAW, MockEngine

TURNS = [{"role": "user", "content": "A caller's s3cret."}]


def render(template, kwargs, messages=TURNS, tools=None, continues=False):
    given = {"bos_token": "<s>", "eos_token": "</s>", **kwargs}
    given |= {"add_generation_prompt": not continues, "continue_final_message": continues}
    return render_jinja_template([messages], tools, chat_template=template, **given)[0][0]


@functools.lru_cache(maxsize=4096)
def _rendered(template, arguments):
    """The prompt, and the reply with its tokens. Many tests send the same hundreds of probes."""
    prompt = render(template, *json.loads(arguments))
    return prompt, json.dumps({"tokens": list(prompt.encode()), "prompt": None, "built": prompt})


class Rendering:
    def __init__(self, engine):
        self.engine, self.defaults, self.start = engine, {}, None
        engine.reply = engine.probe_reply = self.reply

    def serves(self, template, name="prod", kind="vllm"):
        self.template = template if isinstance(template, str) else template.read_text()
        self.engine.metadata = MockEngine(kind, name, f"/models/{name}").metadata

    @property
    def renders(self):
        return [seen for seen in self.engine.probes if seen.target == "/tokenize"]

    async def fault(self, request):
        """Tests replace this, to answer a render in the engine's place."""

    def text(self, tokens):
        return bytes(tokens).decode()

    async def reply(self, request):
        if request.path == "/metrics" and self.start:
            return web.Response(text=f"# HELP\nprocess_start_time_seconds {self.start}\n")
        if request.path not in ("/tokenize", "/detokenize", "/apply-template", CHAT):
            return web.Response(status=404)
        if "X-data-parallel-rank" in request.headers:
            return await MockEngine.probe_reply(self.engine, request)
        body = json.loads(request[RAW])
        if request.path == "/detokenize":
            return web.json_response({"prompt": self.text(body["tokens"])})
        if request.path == "/tokenize" and (response := await self.fault(request)) is not None:
            return response
        kwargs = {**self.defaults, **body.get("chat_template_kwargs", {})}
        continues = body.get("continue_final_message", False)
        try:
            arguments = json.dumps([kwargs, body["messages"], body.get("tools"), continues])
            prompt, with_tokens = _rendered(self.template, arguments)
        except Exception as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        if request.path == "/apply-template":
            return web.json_response({"prompt": prompt})
        return web.json_response(text=with_tokens)
