// Reaches libcuda.so.1 as cudart does, by dlopen and dlsym, so it links no driver and no program_support.
#include <dlfcn.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "tests/programs/echo_driver.h"

#define EXPECT(...) ((__VA_ARGS__) ? void() : fail(#__VA_ARGS__, __LINE__))

namespace {

using Word = uint64_t;
using LookUp = int (*)(const char*, void**, int, uint64_t, int*);
const char* argument = "";

void fail(const char* condition, int line) {
  std::fprintf(stderr, "routes.cc:%d: %s\n", line, condition);
  std::exit(1);
}

void* driver() {
  static void* handle = dlopen("libcuda.so.1", RTLD_NOW);
  EXPECT(handle != nullptr);
  return handle;
}

template <class Function>
Function symbol(void* handle, const char* name) {
  void* found = dlsym(handle, name);
  EXPECT(found != nullptr);
  return reinterpret_cast<Function>(found);
}

bool is_agents(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 && std::strstr(info.dli_fname, "libcutap") != nullptr;
}

// Through the pointer that cuGetProcAddress gives for itself.
void* look_up(const char* name, int version, uint64_t flags = 0) {
  static const auto second_hand = [] {
    void* itself = nullptr;
    EXPECT(symbol<LookUp>(driver(), "cuGetProcAddress_v2")("cuGetProcAddress", &itself, 12000, 0, nullptr) ==
           0);
    return reinterpret_cast<LookUp>(itself);
  }();
  void* function = nullptr;
  int status = -1;
  const int result = second_hand(name, &function, version, flags, &status);
  EXPECT(function != nullptr ? result == 0 && status == 0 : result == 500 && status == 1);
  return function;
}

// `kinds` has a letter for each argument: p for a pointer, l for a 64-bit number, i for a 32-bit one, and n
// for an array's length.
void expect_intact_call(void* function, const void* real, const std::string& kinds) {
  static Word zeroes[16][1024];
  Word words[16] = {};
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Word upper_half = kinds[i] == 'l' ? Word{1} << 33 : 0;
    words[i] = kinds[i] == 'p' ? reinterpret_cast<Word>(zeroes[i]) : upper_half + i + 1;
  }
  const echo::LastCall& last = *symbol<decltype(&echo_last_call)>(driver(), "echo_last_call")();
  const int calls_before = last.count;
  const auto [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = words;
  errno = 42;
  const int result =
      reinterpret_cast<int (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                               Word, Word, Word)>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
  EXPECT(errno == echo::kErrno);
  EXPECT(result == echo::kResult);
  EXPECT(last.function == real && last.count == calls_before + 1 && last.errno_on_entry == 42);
  for (size_t at = 0; at < kinds.size(); ++at) {
    EXPECT(kinds[at] == 'i' ? static_cast<uint32_t>(last.arguments[at]) == words[at]
                            : last.arguments[at] == words[at]);
  }
}

// Reads "name version flags kinds" lines, and prints the names that came back wrapped.
void lookups() {
  char name[128];
  char kinds[32];
  char version[16];
  char flags[16];
  const auto real_of = symbol<decltype(&echo_real)>(driver(), "echo_real");
  EXPECT(look_up("", 0) == nullptr);
  while (std::scanf("%127s %15s %15s %31s", name, version, flags, kinds) == 4) {
    std::fprintf(stderr, "%s %s %s\n", name, version, flags);
    void* function = look_up(name, std::atoi(version), std::atoi(flags));
    void* real = real_of(name, std::atoi(version), std::atoi(flags));
    if (function == real) continue;
    EXPECT(is_agents(function));
    if (std::strcmp(name, "cuGetProcAddress") != 0) expect_intact_call(function, real, kinds + 1);
    std::printf("%s %s %s\n", name, version, flags);
  }
}

void next_keeps_its_caller() { EXPECT(symbol<int (*)(int)>(RTLD_DEFAULT, "chain_length")(0) == 2); }

void default_keeps_its_callers_scope() {
  EXPECT(symbol<bool (*)()>(dlopen(argument, RTLD_NOW | RTLD_LOCAL), "finds_itself_by_default")());
  EXPECT(dlsym(RTLD_DEFAULT, "chain_length") == nullptr);
}

void repeated_lookups_agree() {
  void* by_symbol = dlsym(driver(), "cuStreamQuery");
  void* by_name = look_up("cuLaunchKernel", 4000);
  EXPECT(is_agents(by_symbol) && is_agents(by_name));
  for (int i = 0; i < 100; ++i) {
    EXPECT(dlsym(driver(), "cuStreamQuery") == by_symbol && look_up("cuLaunchKernel", 4000) == by_name);
  }
}

void only_whole_names_match() {
  for (const char* name : {"cudnnCreate", "cuStreamQueryExtra", "cuMemAlloc"}) {
    EXPECT(!is_agents(symbol<void*>(driver(), name)));
  }
  EXPECT(!is_agents(look_up("cuMemcpyHtoD", 2000)));
  EXPECT(dlsym(driver(), "cuStreamQuery_v2") == nullptr);
}

void the_first_signature_of_lookup_is_wrapped() {
  const auto old =
      reinterpret_cast<int (*)(const char*, void**, int, uint64_t)>(look_up("cuGetProcAddress", 11030));
  void* function = nullptr;
  EXPECT(old("cuGraphLaunch", &function, 10000, 0) == 0 && is_agents(function));
}

void an_older_driver_gains_no_functions() {
  for (void* handle : {driver(), static_cast<void*>(RTLD_DEFAULT), dlopen(nullptr, RTLD_NOW)}) {
    EXPECT(dlsym(handle, "cuMemcpyBatchAsync") == nullptr);
    EXPECT(dlerror() != nullptr);
  }
}

void success_leaves_no_dlerror() {
  for (void* handle : {driver(), static_cast<void*>(RTLD_DEFAULT)}) {
    EXPECT(symbol<int (*)(void*)>(handle, "cuStreamQuery")(nullptr) == 600);
    EXPECT(dlerror() == nullptr);
  }
}

void our_own_export_is_not_wrapped() {
  void* function = look_up("cuStreamQuery", 9999);
  EXPECT(function == dlsym(RTLD_DEFAULT, "cuStreamQuery"));
  EXPECT(reinterpret_cast<int (*)(void*)>(function)(nullptr) == 600);
}

void the_driver_survives_dlclose() {
  const auto query = symbol<int (*)(void*)>(driver(), "cuStreamQuery");
  EXPECT(dlclose(driver()) == 0);
  EXPECT(query(nullptr) == 600);
}

void launch_seven_times() {
  const auto launch = symbol<int (*)(const void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                     unsigned, void*, void*, void*)>(driver(), "cuLaunchKernel");
  for (int i = 0; i < 7; ++i) EXPECT(launch("kernel", 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) == 0);
}

void init_without_a_driver() {
  const auto init = symbol<int (*)(unsigned)>(RTLD_DEFAULT, "cuInit");
  EXPECT(init(0) != 0 && init(0) != 0);
}

void deep_bound() {
  EXPECT(symbol<int (*)()>(dlopen(argument, RTLD_NOW | RTLD_DEEPBIND), "initialise_driver")() == 0);
}

}  // namespace

int main(int argc, char** argv) {
#define NAMED(scenario) \
  { #scenario, scenario }
  const std::map<std::string, void (*)()> scenarios = {NAMED(lookups),
                                                       NAMED(next_keeps_its_caller),
                                                       NAMED(default_keeps_its_callers_scope),
                                                       NAMED(repeated_lookups_agree),
                                                       NAMED(only_whole_names_match),
                                                       NAMED(the_first_signature_of_lookup_is_wrapped),
                                                       NAMED(an_older_driver_gains_no_functions),
                                                       NAMED(success_leaves_no_dlerror),
                                                       NAMED(our_own_export_is_not_wrapped),
                                                       NAMED(the_driver_survives_dlclose),
                                                       NAMED(launch_seven_times),
                                                       NAMED(init_without_a_driver),
                                                       NAMED(deep_bound)};
  if (argc > 2) argument = argv[2];
  scenarios.at(argv[1])();
}
