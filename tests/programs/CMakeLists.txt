# Programs that run the same on the simulator and on a GPU. NAME.cc and NAME.c become build/tests/NAME, linked
# with program_support and the driver, after what a "// Links:" line names. NAME.so.cc becomes
# build/tests/libNAME.so. NAME.cu is built by nvcc, with the static runtime.
add_subdirectory(support)
add_custom_target(test_programs)
set(CMAKE_SKIP_BUILD_RPATH ON)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.c *.cu)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  if(source MATCHES "\\.cu$")
    set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
    add_custom_command(OUTPUT ${program} DEPENDS ${source} VERBATIM
      COMMAND ${CUTAP_NVCC_COMMAND} -arch=sm_75 -cudart static -L${CUTAP_CUDA_LIB} -o ${program} ${source})
    add_custom_target(${name} ALL DEPENDS ${program})
  elseif(source MATCHES "\\.so\\.cc$")
    add_library(${name} SHARED ${source})
    set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET default)
    cutap_link_as_declared(${name} ${source})
  else()
    add_executable(${name} ${source})
    # Exported, so that stacks have names.
    set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON CXX_VISIBILITY_PRESET default)
    target_link_options(${name} PRIVATE LINKER:--as-needed)
    cutap_link_as_declared(${name} ${source})
    target_link_libraries(${name} PRIVATE program_support Threads::Threads cutap_libcuda)
  endif()
  add_dependencies(test_programs ${name})
endforeach()
