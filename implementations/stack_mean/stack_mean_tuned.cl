// Each work-item asks for a batch of frames before it uses any, which keeps enough bytes in flight
// to fill the memory bus. Wide loads would do that too, but frames of an odd size are not aligned.
#define BATCH 8

// `lost` collects the rounding error of each addition (Knuth's two-sum).
typedef struct {
    float sum, lost, valid;
} Total;

Total add(Total total, float value)
{
    total.valid += isnan(value) ? 0.0f : 1.0f;
    value = isnan(value) ? 0.0f : value;
    float next = total.sum + value, added = next - total.sum;
    total.lost += (total.sum - (next - added)) + (value - added);
    total.sum = next;
    return total;
}

__kernel void stack_mean_tuned(__global float *restrict out, __global const float *restrict frames,
                               int count, ulong pixels)
{
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;
    Total total = {0, 0, 0};
    __global const float *source = frames + i;
    for (; count >= BATCH; count -= BATCH) {
        float batch[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k, source += pixels)
            batch[k] = *source;
#pragma unroll
        for (int k = 0; k < BATCH; ++k)
            total = add(total, batch[k]);
    }
    for (; count > 0; --count, source += pixels)
        total = add(total, *source);
    // An infinity makes `lost` NaN.
    out[i] = (isinf(total.sum) ? total.sum : total.sum + total.lost) / total.valid;
}
