"""How many random cases the property tests try. `make test` asks for a third, and CI for all."""

import math
import os

_IN_FULL = 300
EXAMPLES = int(os.environ.get("EXAMPLES", _IN_FULL))


def scaled(count):
    """For a test with a count of its own: as large a share of that as the others get of theirs."""
    return math.ceil(count * EXAMPLES / _IN_FULL)
