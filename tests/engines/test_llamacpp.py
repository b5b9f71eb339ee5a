"""llama.cpp runs real weights and logs no prompt, so a prompt is known by its number of tokens."""

import pytest

from tests.engines import replay
from tests.engines.apis import APIS, prompt_tokens, request
from tests.engines.test_qwen import TIERS
from tests.support.core import LEVELS
from tests.support.corpus import trl
from tests.support.process import run, serving
from tests.support.real_engine import KEY, qwen_tier_in, releases, running


@pytest.mark.parametrize("release", releases("llamacpp"), ids=str)
def test_every_level_under_an_alias_and_a_key(release):
    options = {"name": "prod", "checkpoint": "Qwen3.8-27B"}
    with (
        running(release, trl("qwen3_8"), "--api-key", "dummy", **options) as real,
        serving(real.url) as proxy,
    ):
        sizes = set()
        for level, tier in zip(LEVELS, TIERS, strict=True):
            shown = proxy.call("/apply-template", request(APIS[0], level, "prod"), KEY).json[
                "prompt"
            ]
            assert qwen_tier_in(shown) == tier
            tokens = proxy.call("/tokenize", {"content": shown}, KEY).json["tokens"]
            sizes.add(len(tokens))
            for path in APIS:
                reply = proxy.call(path, request(path, level, "prod"), KEY)
                assert (prompt_tokens(reply.json), reply.told["tier"]) == (len(tokens), tier), path
        assert len(sizes) == len(set(TIERS))

        for row in (
            row for row in replay.ROWS if row["path"] == APIS[0] and row["want"] != "refused"
        ):
            shown = proxy.call("/apply-template", row["body"], KEY).json["prompt"]
            assert qwen_tier_in(shown) == ("xhigh" if row["want"] == "on" else row["want"])
        doctor = run("doctor", "--upstream", real.url, "--api-key", "dummy")
        assert doctor.returncode == 0, doctor.stdout
