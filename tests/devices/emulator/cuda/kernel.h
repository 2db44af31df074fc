// Most kernels take 1024 small integers and leave their results in `y`, as 2 blocks of 128 threads.
#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
