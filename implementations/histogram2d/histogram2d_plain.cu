// Each thread adds one pixel to its bin, with a global atomic.
// `out` must be cleared first.
extern "C" __global__ void histogram2d_plain(unsigned *out, const unsigned char *hue,
                                             const unsigned char *saturation, size_t n)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n && hue[i] < 180)
        atomicAdd(&out[hue[i] * 256 + saturation[i]], 1);
}
