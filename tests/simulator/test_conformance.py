"""The simulator and a GPU must give the same answers: those in tests/data/driver-answers.txt."""

import configparser
import ctypes
import sys
from pathlib import Path

import pytest

from harness import toolkit
from harness.runs import DATA, ON_GPU, SIMULATOR, program


def parse(text):
    """Gives {"PROGRAM SCENARIO": {question: answer}}."""
    parser = configparser.ConfigParser(delimiters=["="], interpolation=None)
    parser.optionxform = str
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


ANSWERS = parse((DATA / "driver-answers.txt").read_text())


def cupti_library():
    if not ON_GPU:
        return SIMULATOR / "libcupti.so.13"
    folders = [Path(entry, "nvidia/cu13/lib") for entry in sys.path]
    folders += [Path("/usr/local/cuda", folder) for folder in ("extras/CUPTI/lib64", "lib64")]
    return next(path for folder in folders for path in folder.glob("libcupti.so.13"))


@pytest.mark.native
@pytest.mark.gpu_check
@pytest.mark.parametrize("section", ANSWERS, ids=lambda section: section.split()[1])
def test_the_driver_gives_the_recorded_answers(runs, artifacts, section):
    name, scenario = section.split()
    arguments = [cupti_library(), artifacts] if name == "simulator_cupti" else []
    # A file keeps what was seen before a hang.
    answers = artifacts / "answers.txt"
    command = ["sh", "-c", 'exec "$@" >"$0"', answers, program(name), scenario, *arguments]
    done = runs.run(*command, preload=False, check=False, timeout=45)

    lines = [line for line in answers.read_text().splitlines() if " = " in line]
    seen, expected = parse("\n".join([f"[{section}]", *lines]))[section], ANSWERS[section]
    differences = [
        f"{question}\n    recorded: {expected.get(question)}\n    seen:     {seen.get(question)}"
        for question in {**expected, **seen}
        if seen.get(question) != expected.get(question)
    ]
    if differences or done.returncode != 0:
        pytest.fail("\n".join([f"exit status {done.returncode}", *differences]), pytrace=False)


@pytest.mark.parametrize("name", sorted({section.split()[0] for section in ANSWERS}))
def test_every_scenario_has_answers(runs, name):
    scenarios = runs.run(program(name), preload=False, check=False).stdout.split()
    assert {f"{name} {scenario}" for scenario in scenarios} <= ANSWERS.keys()


def test_nvidias_cupti_walks_the_simulators_buffers(runs, tmp_path):
    for scenario in ("cupti_copies", "cupti_replays", "cupti_kernels"):
        (tmp_path / scenario).mkdir()
        runs.run(program("simulator_cupti"), scenario, cupti_library(), tmp_path / scenario, preload=False)
    next_record = ctypes.CDLL(toolkit.library("libcupti.so.13")).cuptiActivityGetNextRecord

    kinds = set()
    for path in tmp_path.glob("*/*.cupti"):
        buffer = ctypes.create_string_buffer(path.read_bytes(), path.stat().st_size)
        record, offsets = ctypes.c_void_p(), []
        while next_record(buffer, ctypes.c_size_t(len(buffer)), ctypes.byref(record)) == 0:
            offsets.append(str(record.value - ctypes.addressof(buffer)))
            kinds.add(ctypes.c_int.from_address(record.value).value)
        assert offsets == path.stem.split("-")[1:]
    memcpy, memset, concurrent_kernel, graph_trace = 1, 2, 10, 51
    assert kinds == {memcpy, memset, concurrent_kernel, graph_trace}
