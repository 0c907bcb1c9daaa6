"""Panels' figures on an hour of made-up samples, 15 seconds apart, for what the demo never does."""

import json

import pytest

from harness.dashboards import as_grafana_sends, panel_query
from harness.prometheus import promtool

FAILED = 'cutap_graph_captures_total{process="1", result="failed"}'
COPIED = 'cutap_copy_bytes_total{process="%d", origin="app"}'
PAUSED = 'cutap_cupti_paused_seconds_total{process="%d"}'
CASES = {
    "an event in the range, after older ones": ("Did a capture fail?", {FAILED: "5x200 6x39"}, 1),
    "a scrape that failed at the range's start": ("Did a capture fail?", {FAILED: "5x118 stale _ 5x119"}, 0),
    "a process that came and went": ("Did a capture fail?", {FAILED: "_x150 1x20 stale"}, 1),
    "one process timed throughout, and one a quarter of the time": (
        "How much is copied?",
        {
            COPIED % 1: "0+1500x240",
            PAUSED % 1: "0x240",
            COPIED % 2: "0+375x240",
            PAUSED % 2: "0+11.25x240",
        },
        200,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_panel_shows(case, tmp_path):
    title, series, expected = CASES[case]
    query = f"round({as_grafana_sends(panel_query(title))}, 0.5)"
    test = {
        "interval": "15s",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": expected}]}
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))

    promtool("test", "rules", tmp_path / "test.yml")
