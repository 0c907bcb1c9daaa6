#pragma once

#include <span>
#include <string_view>

namespace cutap::agent {

// Python source that the build copies into libcutap.so. Each text is followed by a NUL.
struct PythonSource {
  const char* module;
  std::string_view text;
};

std::span<const PythonSource> python_package_sources();  // python/cutap/*.py
const char* python_loader_source();                      // agent/python/loader.py

}  // namespace cutap::agent
