"""Ways in which memory libraries have broken, each with the guards that prevent it here."""

from table import (
    addresses,
    boundaries,
    captures,
    frameworks,
    pauses,
    requests,
    soak,
    streams,
    tasks,
)

SCENARIOS = [
    *streams.SCENARIOS,
    *tasks.SCENARIOS,
    *requests.SCENARIOS,
    *captures.SCENARIOS,
    *frameworks.SCENARIOS,
    *boundaries.SCENARIOS,
    *addresses.SCENARIOS,
    *pauses.SCENARIOS,
    *soak.SCENARIOS,
]
