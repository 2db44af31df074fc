#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <mma.h>
#include "kernel.h"

namespace cg = cooperative_groups;
using namespace nvcuda;

template <int N> __device__ int tile_sum(int a) { return cg::reduce(cg::tiled_partition<N>(cg::this_thread_block()), a, cg::plus<int>()); }
KERNEL(small_tiles) { y[THREAD] = tile_sum<8>(x[THREAD]); }
KERNEL(large_tiles) { y[THREAD] = tile_sum<64>(x[THREAD]); }
KERNEL(tile_scan) { y[THREAD] = cg::inclusive_scan(cg::tiled_partition<16>(cg::this_thread_block()), x[THREAD]); }

KERNEL(partitions) {
    auto alike = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), x[THREAD] & 3);
    y[THREAD] = cg::reduce(alike, x[THREAD], cg::plus<int>());
}

KERNEL(coalesced) {
    if (x[THREAD] > 0) {
        auto active = cg::coalesced_threads();
        int total = cg::exclusive_scan(active, x[THREAD]) + x[THREAD];
        if (active.thread_rank() == active.size() - 1) cuda::atomic_ref<int, cuda::thread_scope_device>(*y) += total;
    }
}

KERNEL(grid_barrier) {
    y[256 + THREAD] = x[THREAD];
    cg::this_grid().sync();
    y[THREAD] = y[511 - THREAD];
}

KERNEL(asynchronous_copy) {
    __shared__ alignas(16) int tile[128];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, tile, x + 128 * blockIdx.x, sizeof tile);
    cg::wait(block);
    y[THREAD] = tile[127 - threadIdx.x];
}

KERNEL(barrier_copy) {
    __shared__ alignas(16) int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    if (!threadIdx.x) init(&barrier, block.size());
    block.sync();
    cuda::memcpy_async(block, tile, x + 128 * blockIdx.x, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    y[THREAD] = tile[127 - threadIdx.x];
}

KERNEL(cluster_exchange) {
    __shared__ int tile[128];
    auto cluster = cg::this_cluster();
    tile[threadIdx.x] = x[THREAD];
    cluster.sync();
    y[THREAD] = cluster.map_shared_rank(tile, 1 - cluster.block_rank())[127 - threadIdx.x];
    cluster.sync();
}

// y[M, N] = 2 * (a[M, K] @ b[N, K].T + 1), with a and b from the two halves of x.
template <int M, int N, int K, class In, class Sum, class Stored = In> __device__ void product(const int* x, int* y) {
    __shared__ __align__(32) Stored a[M * K], b[N * K];
    __shared__ __align__(32) Sum c[M * N];
    if (THREAD >= 32) return;
    for (int i = THREAD; i < M * K; i += 32) a[i] = Stored(float(x[i] % 4));
    for (int i = THREAD; i < N * K; i += 32) b[i] = Stored(float(x[512 + i] % 4));
    __syncwarp();
    wmma::fragment<wmma::matrix_a, M, N, K, In, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, M, N, K, In, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, M, N, K, Sum> sums;
    wmma::fill_fragment(sums, Sum(1));
    wmma::load_matrix_sync(left, a, K);
    wmma::load_matrix_sync(right, b, K);
    wmma::mma_sync(sums, left, right, sums);
    for (auto& each : sums.x) each = each + each;
    wmma::store_matrix_sync(c, sums, N, wmma::mem_row_major);
    __syncwarp();
    for (int i = THREAD; i < M * N; i += 32) y[i] = int(c[i]);
}
KERNEL(wmma_16_16_16) { product<16, 16, 16, half, float>(x, y); }
KERNEL(wmma_32_8_16) { product<32, 8, 16, __nv_bfloat16, float>(x, y); }
KERNEL(wmma_8_32_16) { product<8, 32, 16, signed char, int>(x, y); }
KERNEL(wmma_16_16_8) { product<16, 16, 8, wmma::precision::tf32, float, float>(x, y); }
KERNEL(wmma_8_8_4) { product<8, 8, 4, double, double>(x, y); }
