// A C++ program that prints the agent's version, and catches the agent's refusal of a bad call.
#include <cutap/skips.h>

#include <cstdio>
#include <cutap/core.hpp>

int main() {
  std::puts(cutap_version());
  try {
    cutap::check(cutap_report_skip(nullptr));
  } catch (const cutap::Error& error) {
    return error.status() == CUTAP_INVALID_ARGUMENT ? 0 : 1;
  }
  return 1;
}
