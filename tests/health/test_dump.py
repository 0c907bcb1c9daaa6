"""The safetensors package reads what the dump writer writes, now and from every earlier version."""

import os

import pytest
import safetensors

from harness.runs import DATA, program

pytestmark = pytest.mark.native

DTYPES = {
    "float64": ("F64", 8),
    "float32": ("F32", 4),
    "float16": ("F16", 2),
    "bfloat16": ("BF16", 2),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 1),
    "float8_e8m0fnu": ("F8_E8M0", 1),
    **{f"int{bits}": (f"I{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"U{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}
VERSION_1 = DATA / "dump-v1.safetensors"


def read(path):
    [(name, tensor)] = safetensors.deserialize(path.read_bytes())
    return name, (tensor["dtype"], tensor["shape"], bytes(tensor["data"]))


def metadata(path):
    with safetensors.safe_open(path, framework="numpy") as file:
        return file.metadata()


def test_every_dtype_and_name_reads_back(runs, tmp_path):
    names = ["../up", 'quote"\n', "层.0", "__metadata__", os.fsdecode(b"bad\xff")]
    runs.run(program("health_kernels"), "dump", tmp_path / "dump", *names)

    scalar = ("F32", [], bytes(range(4)))
    assert dict(read(path) for path in (tmp_path / "dump").iterdir()) == {
        **{name: (code, [2, 3], bytes(range(6 * size))) for name, (code, size) in DTYPES.items()},
        "bool": ("BOOL", [2, 3], bytes([0, 1] * 3)),
        "empty": ("F32", [0, 3], b""),
        **dict.fromkeys(["scalar", "../up", 'quote"\n', "层.0", "__metadata___", "bad\ufffd"], scalar),
    }


def test_a_version_1_dump_still_reads_and_todays_say_all_that_it_does(runs, tmp_path):
    runs.run(program("health_kernels"), "dump", tmp_path / "dump")
    [today] = (tmp_path / "dump").glob("float32.step00000012.rank3.*.safetensors")

    assert read(VERSION_1) == read(today) == ("float32", ("F32", [2, 3], bytes(range(24))))
    assert metadata(VERSION_1) == {
        "cutap_dump_version": "1",
        "tap": "float32",
        "step": "12",
        "rank": "3",
        "unix_time_ns": "1700000000000000000",
    }
    assert metadata(VERSION_1).items() <= metadata(today).items()
