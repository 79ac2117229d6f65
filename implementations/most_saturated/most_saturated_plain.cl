// Finds the first pixel of the highest saturation, with global atomics.
// OpenCL only promises 32-bit atomics, too narrow for a saturation and a position together.
// So one pass finds the highest saturation, and another its first place. Both start from zero:
// the place is counted back from the end, where a maximum picks the first.
__kernel void find_highest(__global uint *best, __global const uchar *saturation, uint n)
{
    size_t i = get_global_id(0);
    if (i < n)
        atomic_max(&best[0], (uint)saturation[i]);
}

__kernel void find_first(__global uint *best, __global const uchar *saturation, uint n)
{
    size_t i = get_global_id(0);
    if (i < n && saturation[i] == best[0])
        atomic_max(&best[1], n - (uint)i);
}

__kernel void describe(__global int *out, __global const uint *best, __global const uchar *hue,
                       uint n, uint width)
{
    uint i = n - best[1];
    out[0] = hue[i];
    out[1] = best[0];
    out[2] = i / width;
    out[3] = i % width;
}
