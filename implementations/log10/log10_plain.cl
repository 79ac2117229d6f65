// Each work-item takes the logarithm of one pixel.
__kernel void log10_plain(__global float *out, __global const float *image, ulong n)
{
    size_t i = get_global_id(0);
    if (i < n)
        out[i] = log10(image[i]);
}
