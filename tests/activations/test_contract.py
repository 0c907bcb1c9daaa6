"""One suite for the host, CUDA, and a third kind of device that joins through the C API."""

import json

import pytest

from harness.runs import SANITIZER_RUNTIME, program

pytestmark = pytest.mark.native

CUDA = pytest.param("cuda:0", marks=pytest.mark.gpu_check)
on_every_device = pytest.mark.parametrize("device", ["cpu", CUDA, "toy:1"])


@on_every_device
def test_device(runs, device):
    runs.run(program("taps_devices"), "device", device)


@on_every_device
@pytest.mark.parametrize("scenario", ["order", "layouts", "consumer", "allocator", "events", "mistakes"])
def test_buffer(runs, scenario, device):
    runs.run(program("taps_buffers"), scenario, device)


@on_every_device
def test_each_drop_is_counted_by_name(runs, device):
    runs.run(program("taps_buffers"), "budgets", device)

    report = runs.report()
    assert report["activations"]["drops"] == {"too_large": 1, "pool_full": 2, "too_many_packets": 1}
    [finding] = [f for f in report["findings"] if "pool_full" in f["summary"]]
    assert finding["kind"] == "activation_drops"
    assert "pool_bytes" in finding["fix"]


@pytest.mark.parametrize("device", [CUDA, "toy:1"])
def test_graphs_are_counted_and_yield_a_packet_per_replay(runs, device):
    runs.run(program("taps_devices"), "replays", device)

    metrics = runs.metrics()
    assert metrics.total("cutap_graph_captures_total", result="ok") == 1
    assert metrics.total("cutap_graph_launches_total") == 5
    assert metrics.total("cutap_activation_captures_total", tap="replayed") == 5


def test_a_backend_without_statistics_has_raw_capture_and_says_that_health_is_off(runs):
    done = runs.run(program("taps_devices"), "registration")

    assert "health is off" in done.stderr
    assert runs.metrics().state("cutap_activation_health_state") == "off"
    assert runs.metrics().total("cutap_activation_nonfinite_total") is None
    assert "health_off" in [finding["kind"] for finding in runs.report()["findings"]]


def test_the_bytes_queued_on_the_copy_engine_are_bounded(runs):
    env = {"CUTAP_TAP_CHUNK": "4K", "CUTAP_TAP_IN_FLIGHT": "12K"}
    counts = json.loads(runs.run(program("taps_buffers"), "pacing", "toy:1", env=env).stdout)

    assert 4096 < counts["most_bytes_in_flight"] <= 12288


def test_strided_tensors_arrive_when_the_driver_refuses_our_kernels(runs):
    runs.run(program("taps_buffers"), "layouts", "cuda:0", env={"CUSIM_FAIL": "cuModuleLoadData:1+:222"})


@pytest.mark.skipif(bool(SANITIZER_RUNTIME), reason="the sanitizers replace malloc")
@pytest.mark.parametrize("device", ["cpu", "toy:1"])
def test_the_models_thread_allocates_nothing_in_steady_state(runs, device):
    counts = json.loads(runs.run(program("taps_buffers"), "steady_state", device).stdout)

    assert counts["allocations_to_start"] > 0
    assert counts["allocations"] == 0
