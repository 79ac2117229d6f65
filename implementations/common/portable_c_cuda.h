// These definitions make a kernel in a .c file compile as CUDA. portable_c_opencl.h is their twin.
typedef size_t Size;
#define KERNEL extern "C" __global__ void
#define LAUNCH_BOUNDS(threads) __launch_bounds__(threads)
#define DEVICE __device__
#define GLOBAL
#define SHARED __shared__
#define RESTRICT __restrict__
#define GLOBAL_ID(threads) (blockIdx.x * (size_t)(threads) + threadIdx.x)
#define LOCAL_ID threadIdx.x
#define BLOCK_SIZE blockDim.x
#define as_uint __float_as_uint
#define as_float __uint_as_float
// NVRTC has no math.h or float.h to take these from.
#define INF as_float(0x7f800000u)
#define QUIET_NAN as_float(0x7fc00000u)
#define MAX_FLOAT 3.402823466e38f
