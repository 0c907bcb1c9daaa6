"""The CUDA Toolkit that the build used."""

import re
from pathlib import Path

from harness.runs import BUILD


def _configured_folder(name):
    return Path(re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1])


def header(name):
    return (_configured_folder("cuda_include") / name).read_text()


def library(pattern):
    return min(_configured_folder("CUTAP_CUDA_LIB").glob(pattern))
