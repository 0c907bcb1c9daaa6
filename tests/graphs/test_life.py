"""Each graph's life, the kernels that run, and the findings that come of them."""

import json

import pytest

from harness.runs import program

pytestmark = pytest.mark.native


def live(runs, *scenario, **options):
    """The program's own counts, and the report."""
    counts = json.loads(runs.run(program("graphs_life"), *scenario, **options).stdout)
    return counts, runs.report()


def findings(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def nodes(graph):
    return {kind: count for kind, count in graph["nodes"].items() if count}


@pytest.mark.gpu_check
def test_follows_a_graph_from_capture_to_destruction(runs):
    counts, report = live(runs, "mixed")

    assert counts["kernels_run"] == 70
    assert [report["kernels"][key] for key in ("eager", "graph", "coverage")] == [7, 63, 0.9]
    [graph] = report["graphs"]["list"]
    assert nodes(graph) == {"kernel": 3, "memcpy": 2, "memset": 1, "host": 1}
    assert (graph["origin"], graph["replays"]) == ("captured", 21)
    assert graph["capture_ns"] > 0 and graph["instantiate_ns"] > 0
    assert graph["destroyed_ns"] > graph["created_ns"]
    assert not findings(report).keys() & {"graph_never_replayed", "low_graph_coverage", "uncaptured_work"}

    metrics = runs.metrics()
    assert metrics.total("cutap_graph_captures_total", result="ok") == 1
    assert metrics.total("cutap_graph_instantiations_total") == 1
    assert metrics.total("cutap_graph_launches_total") == 21
    assert metrics.total("cutap_kernel_launches_total", mode="eager") == 7
    assert metrics.total("cutap_kernel_launches_total", mode="graph") == 63
    assert metrics.total("cutap_graphs_live") == 0
    assert "3 kernel, 2 memcpy, 1 memset, 1 host" in runs.cutap("report").stdout


@pytest.mark.gpu_check
def test_counts_kernels_in_clones_and_nested_children(runs):
    _, report = live(runs, "clones_and_children")

    assert [(graph["origin"], nodes(graph)) for graph in report["graphs"]["list"]] == [
        ("cloned", {"kernel": 2}),
        ("built", {"kernel": 6, "child": 4}),
    ]
    assert report["kernels"]["graph"] == 10 * 2 + 6


@pytest.mark.gpu_check
def test_a_reused_handle_is_a_new_graph(runs):
    _, report = live(runs, "reused_handles")

    graphs = sorted((row["id"], row["nodes"]["kernel"], row["replays"]) for row in report["graphs"]["list"])
    assert graphs == [(n, n, n) for n in range(1, 13)]
    assert report["kernels"]["graph"] == sum(n * n for n in range(1, 13))


@pytest.mark.gpu_check
def test_says_why_an_update_was_refused(runs):
    _, report = live(runs, "updates")

    [graph] = report["graphs"]["list"]
    assert (graph["updates"], graph["refused_updates"], graph["last_refusal"]) == (3, 1, "topology_changed")
    assert report["kernels"]["graph"] == 2
    assert "topology_changed" in findings(report)["graph_update_refused"]["summary"]
    updates = runs.metrics().series("cutap_graph_updates_total")
    assert {labels["result"]: count for labels, count in updates} == {"ok": 3, "topology_changed": 1}


@pytest.mark.gpu_check
def test_a_disabled_node_does_not_count(runs):
    counts, report = live(runs, "disabled_node")

    assert report["kernels"]["graph"] == counts["kernels_run"] == 10


@pytest.mark.gpu_check
def test_counts_are_exact_while_other_threads_capture(runs):
    _, report = live(runs, "threads")

    assert [report["graphs"][key] for key in ("captures", "launches", "live")] == [80, 400, 0]
    assert (report["kernels"]["eager"], report["kernels"]["graph"]) == (800, 1200)
    assert report["capture_failures"] == report["uncaptured_work"] == []


@pytest.mark.parametrize(
    ("made", "listed"), [pytest.param(5000, 5000, marks=pytest.mark.gpu_check), (5200, 5120)]
)
def test_a_servers_graphs_fit_and_the_rest_are_counted(runs, made, listed):
    _, report = live(runs, "many_graphs", made)

    assert len(report["graphs"]["list"]) == listed
    assert (report["graphs"]["live"], report["kernels"]["graph"]) == (made, 2 * made)
    assert (runs.metrics().total("cutap_record_overflows_total", table="graphs") or 0) == made - listed


@pytest.mark.parametrize(
    ("graphs", "replays", "afterwards", "expected"),
    [
        (40, 2, 0, {"capture_never_settles"}),
        (40, 2, 200, set()),
        (30, 150, 0, set()),
        (5, 1, 0, set()),
        (5, 0, 1, {"graph_never_replayed"}),
    ],
)
def test_finds_captures_that_do_not_pay_off(runs, graphs, replays, afterwards, expected):
    _, report = live(runs, "recapture", graphs, replays, afterwards)

    assert findings(report).keys() == expected
    if "graph_never_replayed" in expected:
        assert findings(report)["graph_never_replayed"]["evidence"][0] == "4 of 5 executable graphs"


@pytest.mark.gpu_check
def test_finds_modules_loaded_after_warm_up(runs):
    _, report = live(runs, "late_loads", env={"CUTAP_WARMUP_SECONDS": 0})

    evidence = "\n".join(findings(report)["late_module_load"]["evidence"])
    assert "3 by cuModuleLoadData" in evidence and "jit::recompile" in evidence and "test_spin" in evidence
    assert runs.metrics().total("cutap_module_loads_total", phase="late") == 3


def test_modules_loaded_during_warm_up_are_no_finding(runs):
    _, report = live(runs, "late_loads")

    assert "late_module_load" not in findings(report)


@pytest.mark.gpu_check
def test_lists_the_busiest_eager_kernels(runs):
    registers, report = live(runs, "eager_kernels")

    top = report["kernels"]["top"]
    assert [(row["name"], row["launches"]) for row in top] == [
        ("test_noop", 1003),
        ("test_add", 2),
        ("test_fill", 1),
    ]
    assert {row["name"]: row["registers"] for row in top[1:]} == registers
    assert [row["spill_bytes"] for row in top] == [0, 0, 0]
    assert "1,003 x test_noop" in findings(report)["low_graph_coverage"]["evidence"]


@pytest.mark.gpu_check
def test_a_known_kernels_refused_launch_keeps_its_error_and_is_not_counted(runs):
    seen, report = live(runs, "refused_launches")

    assert seen["error"] == 1  # CUDA_ERROR_INVALID_VALUE, for a block of 4,096 threads.
    assert report["kernels"]["eager"] == 5
    assert [(row["name"], row["launches"]) for row in report["kernels"]["top"]] == [("test_noop", 5)]


@pytest.mark.gpu_check
def test_counts_and_times_tma_encodes(runs):
    _, report = live(runs, "tensor_maps")

    assert report["kernels"]["tma_encodes"] == 25
    assert report["kernels"]["tma_encode_seconds"] > 0
