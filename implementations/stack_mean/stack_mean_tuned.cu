// Averages a stack of frames pixel by pixel, leaving out NaN.

// Each thread needs eight frames before it can go on, which keeps enough loads in flight to fill
// the memory bus. Wide loads would do that too, but frames of an odd size are not aligned for them.
extern "C" __global__ void stack_mean_tuned(float *__restrict__ out,
                                            const float *__restrict__ frames, int count,
                                            size_t pixels)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;
    // `lost` collects the rounding error of each addition to `sum` (Knuth's two-sum).
    float sum = 0, lost = 0, valid = 0;
    auto add = [&](float value, float weight) {
        if (!isnan(value)) {
            float next = sum + value, added = next - sum;
            lost += (sum - (next - added)) + (value - added);
            sum = next;
            valid += weight;
        }
    };
    const float *source = frames + i;
#pragma unroll 1
    for (; count >= 8; count -= 8) {
        float v[8];
#pragma unroll
        for (int k = 0; k < 8; ++k, source += pixels)
            v[k] = *source;
        // Summed in pairs, a batch is rounded only three times, and any NaN shows in the result.
        float batch = ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
        if (isnan(batch)) {
#pragma unroll
            for (int k = 0; k < 8; ++k)
                add(v[k], 1);
        } else {
            add(batch, 8);
        }
    }
    for (; count > 0; --count, source += pixels)
        add(*source, 1);
    out[i] = (isinf(sum) ? sum : sum + lost) / valid;  // An infinity makes `lost` NaN.
}
