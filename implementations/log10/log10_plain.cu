// Each thread takes the logarithm of one pixel.
extern "C" __global__ void log10_plain(float *out, const float *image, size_t n)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = log10f(image[i]);
}
