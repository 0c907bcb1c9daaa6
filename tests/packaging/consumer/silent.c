/* A program that calls nothing in the agent. It succeeds if the agent is loaded all the same. */
#include <dlfcn.h>

int main(void) { return dlopen("libcutap.so", RTLD_LAZY | RTLD_NOLOAD) ? 0 : 1; }
