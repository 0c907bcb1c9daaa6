// The baseline: reads 16-byte words, and does no more with them than keeps the loads from being removed.
extern "C" __global__ void plain_read(const uint4* words, unsigned long long count, unsigned* sink) {
  const unsigned long long step = gridDim.x * blockDim.x;
  unsigned bits = 0;
#pragma unroll 4
  for (unsigned long long at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += step) {
    const uint4 word = __ldg(words + at);
    bits |= word.x | word.y | word.z | word.w;
  }
  if (bits == 1) *sink = bits;
}
