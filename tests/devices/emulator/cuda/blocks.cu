#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include "kernel.h"

#define WITH(...) [] { __shared__ typename __VA_ARGS__::TempStorage room; return __VA_ARGS__(room); }()

__device__ void load(const int* x, int (&own)[4]) { WITH(cub::BlockLoad<int, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>).Load(x + 512 * blockIdx.x, own); }
__device__ void store(int* y, int (&own)[4]) { WITH(cub::BlockStore<int, 128, 4, cub::BLOCK_STORE_TRANSPOSE>).Store(y + 512 * blockIdx.x, own); }

KERNEL(block_sum) {
    float total = WITH(cub::BlockReduce<float, 128>).Sum(float(x[THREAD]));
    if (!threadIdx.x) y[blockIdx.x] = total;
}
KERNEL(block_scan) { int own[4]; load(x, own); WITH(cub::BlockScan<int, 128>).InclusiveSum(own, own); store(y, own); }
KERNEL(radix_sort) { int own[4]; load(x, own); WITH(cub::BlockRadixSort<int, 128, 4>).Sort(own); store(y, own); }
struct Less { __device__ bool operator()(int a, int b) { return a < b; } };
KERNEL(merge_sort) { int own[4]; load(x, own); WITH(cub::BlockMergeSort<int, 128, 4>).Sort(own, Less()); store(y, own); }
KERNEL(histogram) {
    __shared__ unsigned counts[128];
    unsigned char own[] = {(unsigned char)(x[THREAD] & 127)};
    WITH(cub::BlockHistogram<unsigned char, 128, 1, 128, cub::BLOCK_HISTO_ATOMIC>).Histogram(own, counts);
    __syncthreads();
    y[THREAD] = counts[threadIdx.x];
}
