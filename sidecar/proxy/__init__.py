"""The aiohttp side: routes, relay, engine discovery and metrics."""
