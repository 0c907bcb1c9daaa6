// Alone in its object file, so that the linker leaves it out of a program with a main() of its own.
#include "tests/programs/support/program.h"

int main(int argc, char** argv) { return program::run_scenario(argc, argv); }
