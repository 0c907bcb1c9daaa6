/* A C program that reports one skip. */
#include <cutap/skips.h>

int main(void) {
  const cutap_skip skip = {sizeof skip, "skip", "mutated_inputs", "from a consumer", "engine.c", 7, NULL};
  return cutap_report_skip(&skip) == CUTAP_OK ? 0 : 1;
}
