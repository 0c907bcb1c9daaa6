# The toolkit's headers and nvcc. Not FindCUDAToolkit, which rejects the layout of NVIDIA's wheels.
find_program(CUTAP_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME
             PATHS /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
file(REAL_PATH ${CUTAP_NVCC} nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
cmake_path(GET nvcc_folder PARENT_PATH CUTAP_CUDA_ROOT)
find_path(cuda_include cuda.h HINTS ${CUTAP_CUDA_ROOT}/include REQUIRED)
find_path(cupti_include cupti_activity.h HINTS ${cuda_include} ${CUTAP_CUDA_ROOT}/extras/CUPTI/include REQUIRED)
set(CUTAP_CUDA_INCLUDE ${cuda_include} ${cupti_include})
find_path(CUTAP_CUDA_LIB libcudart_static.a HINTS ${CUTAP_CUDA_ROOT}/lib64 ${CUTAP_CUDA_ROOT}/lib REQUIRED)

# Link with this to call the driver. Give the program no build RPATH, so that it gets whichever libcuda.so.1 the
# loader finds.
add_library(cutap_libcuda INTERFACE)
target_link_libraries(cutap_libcuda INTERFACE sim_cuda)

set(CUTAP_NVCC_COMMAND ${CUTAP_NVCC} -std=c++20 -O3 -ccbin g++ -I${PROJECT_SOURCE_DIR}
                       -I${PROJECT_SOURCE_DIR}/agent/include)

# Gives `target` the fatbin of `source` as `extern "C" const unsigned char <symbol>[]`, with its length in
# `const size_t <symbol>_size`. Further arguments replace the default architectures, sm_75 with its PTX.
function(cutap_embed_fatbin target source symbol)
  cmake_path(ABSOLUTE_PATH source)
  set(options ${ARGN})
  if(NOT options)
    set(options -arch=sm_75)
  endif()
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  add_custom_command(OUTPUT ${fatbin} DEPENDS ${source} DEPFILE ${fatbin}.d VERBATIM
    COMMAND ${CUTAP_NVCC_COMMAND} ${options} -fatbin -MD -MF ${fatbin}.d -o ${fatbin} ${source})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embed.c.in ${symbol}.c @ONLY)
  add_library(${symbol}_image STATIC ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c ${fatbin})
  # ccache cannot see a file that the assembler reads.
  set_target_properties(${symbol}_image PROPERTIES C_COMPILER_LAUNCHER "" UNITY_BUILD OFF)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c PROPERTIES OBJECT_DEPENDS ${fatbin})
  target_link_libraries(${target} PUBLIC ${symbol}_image)
endfunction()
