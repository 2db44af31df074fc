#include <cassert>
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "kernel.h"

__constant__ double weights[3] = {0.25, 0.5, 0.25};
__device__ __noinline__ double wave(double x, int which) {
    switch (which) { case 0: return sin(x); case 1: return exp(x); case 2: return erf(x); default: return pow(fabs(x), 1.5); }
}
extern "C" __global__ void waves(const float* x, double* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = weights[i % 3] * wave(x[i], i % 4);
}
extern "C" __global__ void softmax(float* rows, int columns) {
    __shared__ float partial[4];
    float* row = rows + (size_t)blockIdx.x * columns;
    float sum = 0;
    for (int i = threadIdx.x; i < columns; i += 128) sum += row[i] = expf(row[i]);
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int i = threadIdx.x; i < columns; i += 128) row[i] /= partial[0] + partial[1] + partial[2] + partial[3];
}
extern "C" __global__ void medians(const unsigned char* x, int* counts) {
    unsigned char own[9];
    for (int i = 0; i < 9; ++i) {
        int j = i;
        for (; j && own[j - 1] > x[9 * threadIdx.x + i]; --j) own[j] = own[j - 1];
        own[j] = x[9 * threadIdx.x + i];
    }
    atomicAdd(counts + own[4] / 16, 1);
}

__device__ int twice(int a) { return 2 * a; }
__device__ int square(int a) { return a * a; }
__device__ int (*table[])(int) = {twice, square};
KERNEL(function_pointers) { y[THREAD] = table[x[THREAD] & 1](x[THREAD]); }

struct Shape { __device__ virtual int area() const = 0; };
struct Square : Shape { int side; __device__ Square(int s) : side(s) {} __device__ int area() const { return side * side; } };
struct Line : Shape { int length; __device__ Line(int n) : length(n) {} __device__ int area() const { return 2 * length; } };
__device__ __noinline__ int area_of(const Shape& shape) { return shape.area(); }
KERNEL(virtual_calls) { int a = x[THREAD]; y[THREAD] = a & 1 ? area_of(Square(a)) : area_of(Line(a)); }

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL(recursion) { y[THREAD] = fibonacci(x[THREAD] & 7); }

struct Pair { int4 four; double one; };
__device__ __noinline__ Pair turned(int4 a, float2 b) { return {{a.y, a.z, a.w, a.x}, double(b.x) * b.y}; }
KERNEL(vector_arguments) {
    Pair p = turned(((const int4*)x)[THREAD], {2, 3});
    ((int4*)y)[THREAD] = {p.four.x, p.four.y, p.four.z, p.four.w + int(p.one)};
}

KERNEL(heap) {
    if (threadIdx.x >= 4) return;
    int* own = new int[3];
    for (int i = 0; i < 3; ++i) own[i] = x[3 * threadIdx.x + i];
    y[4 * blockIdx.x + threadIdx.x] = own[x[0] & 1] + own[2];
    delete[] own;
}

KERNEL(shuffles_across_branches) {
    int a = x[THREAD];
    if (a & 1) { asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1; // odd" : "+r"(a)); y[THREAD] = 3 * a; }
    else { asm volatile("shfl.sync.bfly.b32 %0, %0, 2, 31, -1; // even" : "+r"(a)); y[THREAD] = a - 5; }
}

KERNEL(swap_loops) {
    __shared__ int largest;
    __shared__ double total;
    __shared__ unsigned long long least;
    __shared__ __half count;
    if (!threadIdx.x) largest = -1000, total = 0, least = ~0ull, count = 0;
    __syncthreads();
    for (int seen = largest, before; seen < x[THREAD] && (before = atomicCAS(&largest, seen, x[THREAD])) != seen;) seen = before;
    atomicAdd(&total, double(x[THREAD]));
    atomicMin(&least, (unsigned long long)(x[THREAD] + 1000));
    atomicAdd(&count, __half(1));
    __syncthreads();
    if (!threadIdx.x) ((int4*)y)[blockIdx.x] = {largest, int(total), int(least) - 1000, int(count)};
}

KERNEL(lock) {
    if (threadIdx.x % 16) return;
    while (atomicCAS(y + 1, 0, 1)) {}
    __threadfence();
    y[0] += x[THREAD];
    __threadfence();
    atomicExch(y + 1, 0);
}

KERNEL(last_block) {
    __shared__ bool is_last;
    y[8 + THREAD] = x[THREAD];
    __threadfence();
    __syncthreads();
    if (!threadIdx.x) is_last = atomicAdd(y + 1, 1) == gridDim.x - 1;
    __syncthreads();
    if (is_last) atomicAdd(y, __ldcg(y + 8 + threadIdx.x) + __ldcg(y + 136 + threadIdx.x));
}

KERNEL(packed_intrinsics) {
    unsigned a = x[THREAD], b = x[THREAD + 256];
    ((uint4*)y)[THREAD] = {__vaddus4(a, b), __vabsdiffs2(a, b), __vmaxs2(a, b), __vsadu4(a, b)};
}

KERNEL(halves) {
    __half2 a = __floats2half2_rn(x[THREAD], 3);
    __nv_bfloat162 b = __floats2bfloat162_rn(x[THREAD] & 15, 2);
    y[THREAD] = int(__low2float(__hfma2(a, __high2half2(a), a)) + __low2float(b * __high2bfloat162(b)));
}

KERNEL(wide_division) { y[THREAD] = int(((__int128(x[THREAD] + 100) << 90) / (__int128(7) << 70)) >> 10); }

KERNEL(printing) {
    char own[] = {'o', 'w', char('n' + x[0] - x[0]), 0};
    if (THREAD == 131) printf("%d %5u|%-4x|%lld %.2f %e %c %s %.2s %*d%%\n", -7, 8u, 255, -1ll << 40, 2.5f, 1e10, 'c', own, "text", 3, 1);
}

KERNEL(asserting) { assert(THREAD != 133); }

__device__ void put(int* y, int at) { y[at] = 1; }  // overruns
KERNEL(overrunning) { put(y, 4096 * (THREAD == 5) + THREAD); }
