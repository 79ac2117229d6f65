// Each thread takes four pixels: 16-byte loads keep enough in flight to fill the memory bus.
// Both arrays must be 16-byte aligned, as fresh allocations are.
extern "C" __global__ void log10_tuned(float *__restrict__ out, const float *__restrict__ image,
                                       size_t n)
{
    size_t quad = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (4 * quad + 4 <= n) {
        float4 v = reinterpret_cast<const float4 *>(image)[quad];
        reinterpret_cast<float4 *>(out)[quad] =
            make_float4(log10f(v.x), log10f(v.y), log10f(v.z), log10f(v.w));
    } else {
        for (size_t i = 4 * quad; i < n; ++i)
            out[i] = log10f(image[i]);
    }
}
