"""`cmake --install`, and other projects' builds against the installed tree."""

import os
import shlex
import urllib.request
from pathlib import Path

import pytest

from harness.installed import VERSION, check_command, output_of, run_outside_the_checkout
from harness.prometheus import check_metrics
from harness.runs import BUILD, Metrics

CONSUMER = Path(__file__).with_name("consumer")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, so that any absolute path in it fails."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def build_with_cmake(prefix, folder):
    output_of("cmake", "-S", CONSUMER, "-B", folder, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", folder, "--parallel", 2)


def build_with_pkg_config(prefix, folder):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    for source in CONSUMER.glob("*.c*"):
        packages = ["cutap-prometheus", "prometheus-cpp-pull"] if source.stem == "exposer" else ["cutap"]
        flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", *packages, env=environment))
        compiler = "cc" if source.suffix == ".c" else "c++"
        output_of(
            compiler, source, "-o", folder / source.stem, f"-Wl,--as-needed,-rpath,{prefix}/lib", *flags
        )


@pytest.fixture(scope="module", params=[build_with_cmake, build_with_pkg_config])
def consumers(request, prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("consumers")
    request.param(prefix, folder)
    return folder


def test_the_installed_command_runs_the_demo(runs, prefix):
    check_command(runs, prefix)
    assert not (prefix / "lib/cutap/deps").exists()


def test_a_c_program_reports_through_the_installed_agent(runs, prefix, consumers):
    run_outside_the_checkout(runs, prefix, consumers / "skip")

    [skip] = runs.report()["skips"]
    assert (skip["reason"], skip["file"], skip["line"]) == ("mutated_inputs", "engine.c", 7)


def test_a_cpp_program_calls_the_installed_agent(runs, prefix, consumers):
    assert run_outside_the_checkout(runs, prefix, consumers / "version").stdout == f"{VERSION}\n"


def test_linking_loads_the_agent_even_if_nothing_calls_it(runs, prefix, consumers):
    assert run_outside_the_checkout(runs, prefix, consumers / "silent", check=False).returncode == 0


def test_an_applications_exposer_serves_our_metrics_beside_its_own(runs, prefix, consumers):
    run_outside_the_checkout(runs, prefix, consumers / "skip")
    application = runs.start(
        consumers / "exposer", preload=False, driver=False, env={"LD_LIBRARY_PATH": None}
    )
    address = f"http://127.0.0.1:{int(application.stdout.readline())}/metrics"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        metrics = Metrics(reply.read().decode())

    assert metrics.total("app_requests_total") == 3
    assert metrics.total("cutap_graph_skips_total", reason="mutated_inputs") == 1
    check_metrics(metrics.text)


def test_each_c_header_compiles_alone_as_c99(prefix):
    headers = sorted(prefix.glob("include/cutap/*.h"))
    assert headers
    output_of("cc", "-std=c99", "-pedantic-errors", "-fsyntax-only", f"-I{prefix}/include", *headers)


def test_each_cpp_header_compiles_alone(prefix):
    headers = sorted(prefix.glob("include/cutap/*.hpp"))
    assert headers
    output_of("c++", "-std=c++20", "-pedantic-errors", "-fsyntax-only", f"-I{prefix}/include", *headers)
