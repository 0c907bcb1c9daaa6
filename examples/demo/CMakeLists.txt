# The workload of `cutap demo`, which is installed with the command.
add_executable(cutap_demo decoder.cc main.cc)
set_target_properties(cutap_demo PROPERTIES OUTPUT_NAME demo RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cutap)
# Exported, so that stacks have names.
set_target_properties(cutap_demo PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET default
                                            VISIBILITY_INLINES_HIDDEN OFF)
# Its own path finds the agent, and never the simulator that it is linked against.
set_target_properties(cutap_demo PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")
# Inlining would take the faults' own functions out of the report's stacks.
target_compile_options(cutap_demo PRIVATE -O0)
target_link_libraries(cutap_demo PRIVATE cutap_agent cutap_libcuda)
cutap_embed_fatbin(cutap_demo kernels.cu cutap_demo_kernels)
