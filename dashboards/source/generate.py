"""Writes the dashboards to dashboards/grafana/, or to the folder given."""

import sys
from pathlib import Path

import copies
import graphs
import overview
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "grafana"
    encoder = JSONEncoder(indent=2, sort_keys=True)
    for dashboard in (overview.DASHBOARD, graphs.DASHBOARD, copies.DASHBOARD):
        (folder / f"{dashboard.uid}.json").write_text(encoder.encode(dashboard) + "\n")


if __name__ == "__main__":
    main()
