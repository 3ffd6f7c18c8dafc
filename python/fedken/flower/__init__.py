"""Real sites, on Flower. `fedken deploy` writes a deployment, and its start scripts run `python -m fedken.flower`.

Flower only carries bytes between the coordinator and the sites, whose logic is native.
"""

import os

#: Without these Flower calls its maker's servers, and installs what an app asks for. It reads them when it is imported.
NO_OUTSIDE_CALLS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ.update(NO_OUTSIDE_CALLS)
