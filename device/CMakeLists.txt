cutap_sources(sources)
add_library(cutap_device STATIC ${sources})
target_link_libraries(cutap_device PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(kernels)
