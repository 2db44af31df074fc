"""The usual CUDA kernels for RWKV's time mixes, run through CuPy. They are peers, and no part of the product."""

from functools import cache
from typing import Any

import torch

_SOURCE = r"""
#if BITS == 32
typedef float stored;
__device__ float widen(stored value) { return value; }
__device__ stored narrow(float value) { return value; }
#else
typedef unsigned short stored;
__device__ float widen(stored value) {
    float result = __uint_as_float(value << 16);
    if (!BF16) asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));
    return result;
}
__device__ stored narrow(float value) {
    stored result;
#if BF16
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(value));
#else
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
#endif
    return result;
}
#endif

typedef const stored* __restrict__ input;
typedef const float* __restrict__ floats;
__device__ float sigmoid(float value) { return 1.0f / (1.0f + __expf(-value)); }

// Sequence blockIdx.y has the tokens from bounds[y] to bounds[y + 1]. A thread takes a channel.
#define SEQUENCE(rows)                                                           \
    const long long c = blockIdx.x * blockDim.x + threadIdx.x;                   \
    const long long first = bounds[blockIdx.y], end = bounds[blockIdx.y + 1];    \
    if (first == end) return;                                                    \
    state += blockIdx.y * (rows) * channels + c;                                 \
    state[0] = widen(x[(end - 1) * channels + c]);
#define TOKENS for (long long at = first * channels + c; at < end * channels; at += channels)
#define KEYS _Pragma("unroll") for (int i = 0; i < SIZE; i++)

#if VERSION == 4
extern "C" __global__ void __launch_bounds__(SIZE)
time_mix(const int* bounds, long long channels, floats decay, floats boost, float* state,
         input k, input v, input r, stored* __restrict__ x) {
    SEQUENCE(4)
    float alpha = state[channels], beta = state[2 * channels], p = state[3 * channels], w = decay[c], u = boost[c];
    TOKENS {
        float key = widen(k[at]), value = widen(v[at]), m = fmaxf(p, u + key);
        float past = __expf(p - m), now = __expf(u + key - m);
        x[at] = narrow(sigmoid(widen(r[at])) * (past * alpha + now * value) / (past * beta + now));
        m = fmaxf(p + w, key), past = __expf(p + w - m), now = __expf(key - m);
        alpha = past * alpha + now * value, beta = past * beta + now, p = m;
    }
    state[channels] = alpha, state[2 * channels] = beta, state[3 * channels] = p;
}

// A block takes a head. A thread keeps a column of its state in registers; the token's vectors are shared.
#elif VERSION < 7
extern "C" __global__ void __launch_bounds__(SIZE)
time_mix(const int* bounds, long long channels, floats decay, floats boost, float* state,
         input k, input v, input r, stored* __restrict__ x) {
    SEQUENCE(SIZE + 1)
    __shared__ __align__(16) float rs[SIZE], ks[SIZE], ds[SIZE], us[SIZE];
    float m[SIZE];
    KEYS m[i] = state[(1 + i) * channels];
    us[threadIdx.x] = boost[c];
    TOKENS {
        __syncthreads();
        rs[threadIdx.x] = widen(r[at]), ks[threadIdx.x] = widen(k[at]), ds[threadIdx.x] = decay[VERSION == 6 ? at : c];
        float value = widen(v[at]), sum = 0;
        __syncthreads();
        KEYS {
            float kv = ks[i] * value;
            sum += rs[i] * (m[i] + us[i] * kv);
            m[i] = m[i] * ds[i] + kv;
        }
        x[at] = narrow(sum);
    }
    KEYS state[(1 + i) * channels] = m[i];
}

#else
extern "C" __global__ void __launch_bounds__(SIZE)
time_mix(const int* bounds, long long channels, float* state, input r, input w, input k, input v, input a,
         input kappa, stored* __restrict__ x) {
    SEQUENCE(SIZE + 1)
    __shared__ __align__(16) float rs[SIZE], ks[SIZE], ds[SIZE], bs[SIZE], kappas[SIZE];
    float m[SIZE];
    KEYS m[i] = state[(1 + i) * channels];
    TOKENS {
        __syncthreads();
        rs[threadIdx.x] = widen(r[at]), ks[threadIdx.x] = widen(k[at]), kappas[threadIdx.x] = widen(kappa[at]);
        ds[threadIdx.x] = __expf(-0.60653066f * sigmoid(widen(w[at])));
        bs[threadIdx.x] = -widen(a[at]) * widen(kappa[at]);
        float value = widen(v[at]), z = 0, sum = 0;
        __syncthreads();
        KEYS z += kappas[i] * m[i];
        KEYS {
            m[i] = m[i] * ds[i] + bs[i] * z + ks[i] * value;
            sum += rs[i] * m[i];
        }
        x[at] = narrow(sum);
    }
    KEYS state[(1 + i) * channels] = m[i];
}
#endif
"""


@cache
def _kernel(version: int, dtype: Any, size: int) -> Any:
    import cupy

    macros = {"VERSION": version, "BITS": 8 * dtype.itemsize, "BF16": int(dtype == torch.bfloat16), "SIZE": size}
    options = ("--use_fast_math", *(f"-D{name}={value}" for name, value in macros.items()))
    return cupy.RawKernel(_SOURCE, "time_mix", options)


def time_mix(version: int, bounds: Any, heads: int, size: int, *arrays: Any) -> None:
    """`arrays` are compact, in our order, with the planes of n apart. Slot b has tokens bounds[b] to bounds[b + 1]."""
    import cupy

    arguments = (bounds.data_ptr(), heads * size, *(array.data_ptr() for array in arrays))
    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        _kernel(version, arrays[-1].dtype, size)((heads, len(bounds) - 1), (size,), arguments)
