// Each thread corrects one pixel for its bias, dark current and flat field.
extern "C" __global__ void calibrate_plain(float *out, const float *raw, const float *bias,
                                           const float *dark, const float *flat,
                                           float dark_scale, float flat_mean, size_t n)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = (raw[i] - bias[i] - dark_scale * dark[i]) / (flat[i] / flat_mean);
}
