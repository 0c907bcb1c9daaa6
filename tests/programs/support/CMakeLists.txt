add_library(program_support STATIC kernels.cc main.cc program.cc scenario.cc)
target_include_directories(program_support PUBLIC ${PROJECT_SOURCE_DIR})
cutap_embed_fatbin(program_support kernels.cu test_kernels_fatbin)
