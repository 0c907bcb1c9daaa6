from harness.runs import program


def as_driver(name, folder):
    """The environment in which tests/programs/NAME.so.cc is libcuda.so.1."""
    (folder / "libcuda.so.1").symlink_to(program(f"lib{name}.so"))
    # NVIDIA's CUPTI needs NVIDIA's driver.
    return {"LD_LIBRARY_PATH": folder, "CUTAP_CUPTI": "off"}
