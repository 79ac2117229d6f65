// Each work-item adds one pixel to its bin, with a global atomic.
// `out` must be cleared first.
__kernel void histogram2d_plain(__global uint *out, __global const uchar *hue,
                                __global const uchar *saturation, ulong n)
{
    size_t i = get_global_id(0);
    if (i < n && hue[i] < 180)
        atomic_inc(&out[hue[i] * 256 + saturation[i]]);
}
