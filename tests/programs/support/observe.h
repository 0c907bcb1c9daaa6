// For programs that report what the driver did instead of asserting it, so that one run shows every
// difference.
#pragma once

#include <cstdio>
#include <string>

#include "tests/programs/support/program.h"

// Notes the call's result as "FUNCTION: situation".
#define OBSERVE(situation, call) \
  ::program::observe(::program::called_function(#call) + ": " + (situation), (call))

namespace program {

inline std::string called_function(const std::string& call) { return call.substr(0, call.find('(')); }

// Notes integers, separated by spaces. They also go to stderr at once, in case the program then crashes.
template <class... Values>
void observe(const std::string& name, Values... values) {
  std::string text;
  ((text += (text.empty() ? "" : " ") + std::to_string(static_cast<long long>(values))), ...);
  std::fprintf(stderr, "%s = %s\n", name.c_str(), text.c_str());
  note(name, text);
}

}  // namespace program
