// Each work-item takes four pixels: 16-byte loads keep enough in flight to fill the memory bus.
// The casts promise the alignment that buffers have; vload4 would assume only 4 bytes.
__kernel void log10_tuned(__global float *restrict out, __global const float *restrict image,
                          ulong n)
{
    size_t quad = get_global_id(0);
    if (4 * quad + 4 <= n) {
        ((__global float4 *)out)[quad] = log10(((__global const float4 *)image)[quad]);
    } else {
        for (size_t i = 4 * quad; i < n; ++i)
            out[i] = log10(image[i]);
    }
}
