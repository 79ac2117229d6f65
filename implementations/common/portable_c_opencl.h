// These definitions make a kernel in a .c file compile as OpenCL. portable_c_cuda.h is their twin.
typedef ulong Size;
#define KERNEL __kernel void
#define LAUNCH_BOUNDS(threads)
#define DEVICE
#define GLOBAL __global
#define SHARED __local
#define RESTRICT restrict
#define GLOBAL_ID(threads) get_global_id(0)
#define LOCAL_ID get_local_id(0)
#define BLOCK_SIZE get_local_size(0)
#define INF INFINITY
#define QUIET_NAN NAN
#define MAX_FLOAT FLT_MAX
