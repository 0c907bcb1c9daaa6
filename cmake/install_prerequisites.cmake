# Supplies NVIDIA's wheels as the CUDA Toolkit where the machine has none that is new enough. Included before
# any find_package.
option(CUTAP_FETCH_CUDA "Download NVIDIA's CUDA Toolkit wheels into .tools/ if no CUDA 13 toolkit is found" OFF)

function(cutap_is_cuda_13 result nvcc)
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 13)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(CUTAP_FETCH_CUDA AND NOT DEFINED CUDAToolkit_ROOT AND NOT DEFINED ENV{CUDAToolkit_ROOT})
  find_program(cutap_nvcc nvcc PATHS ENV CUDA_PATH ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin
               VALIDATOR cutap_is_cuda_13 NO_CACHE)
  if(cutap_nvcc)
    file(REAL_PATH "${cutap_nvcc}" cutap_nvcc)
    cmake_path(GET cutap_nvcc PARENT_PATH cutap_toolkit)
    cmake_path(GET cutap_toolkit PARENT_PATH cutap_toolkit)
  else()
    execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/setup" cuda COMMAND_ERROR_IS_FATAL ANY)
    file(REAL_PATH "${PROJECT_SOURCE_DIR}/.tools/cuda" cutap_toolkit)
  endif()
  set(CUDAToolkit_ROOT "${cutap_toolkit}")
endif()
