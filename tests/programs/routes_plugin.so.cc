// Stands for other libraries in the process: an interposer, a plug-in, and a driver that forwards to another.
#include <dlfcn.h>

#include <cstdlib>

extern "C" {

// How many libraries define this, from this one on.
int chain_length(int depth) {
  auto* next = reinterpret_cast<int (*)(int)>(dlsym(RTLD_NEXT, "chain_length"));
  return next == nullptr || depth > 8 ? 1 : 1 + next(depth + 1);
}

bool finds_itself_by_default() { return dlsym(RTLD_DEFAULT, "chain_length") != nullptr; }

int cuLaunchKernel(void* kernel, unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f,
                   unsigned shared, void* stream, void** parameters, void** extra) {
  static auto* inner = reinterpret_cast<decltype(&cuLaunchKernel)>(
      dlsym(dlopen(std::getenv("INNER_DRIVER"), RTLD_NOW), "cuLaunchKernel"));
  return inner(kernel, a, b, c, d, e, f, shared, stream, parameters, extra);
}

// Reaches the driver through this library's own dlsym, which RTLD_DEEPBIND binds to the C library.
int initialise_driver() {
  return reinterpret_cast<int (*)(unsigned)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0);
}
}
