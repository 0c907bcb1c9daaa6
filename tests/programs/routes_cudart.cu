// Prints what the statically linked runtime answers to its first call.
#include <cstdio>

int main() {
  int devices = 0;
  std::printf("%d\n", cudaGetDeviceCount(&devices));
}
