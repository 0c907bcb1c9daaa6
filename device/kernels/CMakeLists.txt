# Machine code for each generation, so that no release waits for the driver to compile PTX. Each takes seconds
# to build, so other build types leave all but the first to the PTX, as a release does for later GPUs.
set(architectures -gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_75,code=compute_75)
if(CMAKE_BUILD_TYPE MATCHES "Rel" AND NOT CUTAP_SANITIZE)
  foreach(generation 80 90 100 120)
    list(APPEND architectures -gencode=arch=compute_75,code=sm_${generation})
  endforeach()
endif()
cutap_embed_fatbin(cutap_device kernels.cu cutap_kernels_fatbin ${architectures})

# The compiler vectorises these loops only at -O3, and their selects only if no operation is taken to trap.
if(NOT CUTAP_SANITIZE)
  set_source_files_properties(host.cc TARGET_DIRECTORY cutap_device PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                              COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
