target_link_libraries(unit_health PRIVATE cutap_dump cutap_device)
# It defines CUDA's keywords, and CUDA code aliases freely.
set_source_files_properties(blocks_test.cc TARGET_DIRECTORY unit_health PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS -fno-strict-aliasing)
