// Each thread loads four pixels at once, and makes one division a pixel in place of two.
// All arrays must be 16-byte aligned, as fresh allocations are.
extern "C" __global__ void calibrate_tuned(float *__restrict__ out, const float *__restrict__ raw,
                                           const float *__restrict__ bias,
                                           const float *__restrict__ dark,
                                           const float *__restrict__ flat, float dark_scale,
                                           float flat_mean, size_t n)
{
    auto correct = [=](float r, float b, float d, float f) {
        return (r - b - dark_scale * d) * flat_mean / f;
    };
    size_t quad = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (4 * quad + 4 <= n) {
        float4 r = reinterpret_cast<const float4 *>(raw)[quad];
        float4 b = reinterpret_cast<const float4 *>(bias)[quad];
        float4 d = reinterpret_cast<const float4 *>(dark)[quad];
        float4 f = reinterpret_cast<const float4 *>(flat)[quad];
        reinterpret_cast<float4 *>(out)[quad] =
            make_float4(correct(r.x, b.x, d.x, f.x), correct(r.y, b.y, d.y, f.y),
                        correct(r.z, b.z, d.z, f.z), correct(r.w, b.w, d.w, f.w));
    } else {
#pragma unroll 1
        for (size_t i = 4 * quad; i < n; ++i)
            out[i] = correct(raw[i], bias[i], dark[i], flat[i]);
    }
}
