// For code that both nvcc and the host's compiler read.
#pragma once

#ifdef __CUDACC__
#define CUTAP_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define CUTAP_HOST_DEVICE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define CUTAP_UNROLL _Pragma("unroll")
#define CUTAP_KEEP_ROLLED _Pragma("unroll 1")
#define CUTAP_OUT_OF_LINE __host__ __device__ __noinline__ inline
#else
#define CUTAP_UNROLL
#define CUTAP_KEEP_ROLLED
#define CUTAP_OUT_OF_LINE CUTAP_HOST_DEVICE
#endif
