// Each thread asks for a batch of frames before it uses any, which keeps enough bytes in flight to
// fill the memory bus. Wide loads would do that too, but frames of an odd size are not aligned.
// `lost` collects the rounding error of each addition (Knuth's two-sum).
#define BATCH 8

extern "C" __global__ void stack_mean_tuned(float *__restrict__ out,
                                            const float *__restrict__ frames, int count,
                                            size_t pixels)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;
    float sum = 0, lost = 0, valid = 0;
    auto add = [&](float value) {
        if (!isnan(value)) {
            float next = sum + value, added = next - sum;
            lost += (sum - (next - added)) + (value - added);
            sum = next;
            valid += 1;
        }
    };
    const float *source = frames + i;
#pragma unroll 1
    for (; count >= BATCH; count -= BATCH) {
        float batch[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k, source += pixels)
            batch[k] = *source;
#pragma unroll
        for (int k = 0; k < BATCH; ++k)
            add(batch[k]);
    }
    for (; count > 0; --count, source += pixels)
        add(*source);
    out[i] = (isinf(sum) ? sum : sum + lost) / valid;  // An infinity makes `lost` NaN.
}
