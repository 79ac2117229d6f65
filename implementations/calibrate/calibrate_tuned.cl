// Each work-item loads four pixels at once, and makes one division a pixel in place of two.
// The casts promise the alignment that buffers have; vload4 would assume only 4 bytes.
#define QUAD(array) ((__global const float4 *)array)[quad]

__kernel void calibrate_tuned(__global float *restrict out, __global const float *restrict raw,
                              __global const float *restrict bias,
                              __global const float *restrict dark,
                              __global const float *restrict flat, float dark_scale,
                              float flat_mean, ulong n)
{
    size_t quad = get_global_id(0);
    if (4 * quad + 4 <= n) {
        ((__global float4 *)out)[quad] =
            (QUAD(raw) - QUAD(bias) - dark_scale * QUAD(dark)) * flat_mean / QUAD(flat);
    } else {
        for (size_t i = 4 * quad; i < n; ++i)
            out[i] = (raw[i] - bias[i] - dark_scale * dark[i]) * flat_mean / flat[i];
    }
}
