"""The real hub. It is here because this suite needs the network anyway."""

import json

from tests.support.process import run


def test_a_template_is_fetched_from_the_hub_and_nothing_else(tmp_path):
    cache = {"HF_HUB_CACHE": str(tmp_path)}
    for flags, origin in (((), "from the hub"), (("--offline",), "from the cache")):
        result = run(
            "check-template", "HuggingFaceTB/SmolLM2-135M-Instruct", "--json", *flags, env=cache
        )
        report = json.loads(result.stdout)
        assert (result.returncode, report["derived"], report["tiers"]) == (0, True, [])
        assert report["template"]["origin"].endswith(origin)
    assert [path.name for path in tmp_path.glob("*/snapshots/*/*")] == ["tokenizer_config.json"]
