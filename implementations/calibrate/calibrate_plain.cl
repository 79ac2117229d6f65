// Each work-item corrects one pixel for its bias, dark current and flat field.
__kernel void calibrate_plain(__global float *out, __global const float *raw,
                              __global const float *bias, __global const float *dark,
                              __global const float *flat, float dark_scale, float flat_mean,
                              ulong n)
{
    size_t i = get_global_id(0);
    if (i < n)
        out[i] = (raw[i] - bias[i] - dark_scale * dark[i]) / (flat[i] / flat_mean);
}
