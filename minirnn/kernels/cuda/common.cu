// What every kernel starts with. launch.py joins the files and puts the constants, and the type `real`, in front.
// Nothing is included: NVRTC has no host headers, and CuPy's disk cache would not notice an edit to one.

typedef long long index;

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
__device__ __forceinline__ double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// A loop in which each thread of the grid takes every so-manieth element.
#define EACH(i, count) \
    for (index i = (index)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (index)gridDim.x * blockDim.x)

#ifndef EMULATED  // the tests run these files on the CPU, with their own versions of these three
extern __shared__ float4 dynamic_shared[];
__device__ __forceinline__ float* shared_memory() { return (float*)dynamic_shared; }

// Whole 8-byte words that other blocks can see while the kernel runs, with no ordering of anything else.
__device__ __forceinline__ void store_relaxed(unsigned long long* at, unsigned long long word) {
    asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}
__device__ __forceinline__ unsigned long long load_relaxed(const unsigned long long* at) {
    unsigned long long word;
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}
#endif
