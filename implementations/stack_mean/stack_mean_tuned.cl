// Averages a stack of frames pixel by pixel, leaving out NaN.

// `lost` collects the rounding error of each addition to `sum` (Knuth's two-sum).
typedef struct {
    float sum, lost, valid;
} Total;

Total add(Total total, float value, float weight)
{
    if (!isnan(value)) {
        float next = total.sum + value, added = next - total.sum;
        total.lost += (total.sum - (next - added)) + (value - added);
        total.sum = next;
        total.valid += weight;
    }
    return total;
}

// Each work-item needs eight frames before it can go on, which keeps enough loads in flight to fill
// the memory bus. Wide loads would do that too, but frames of an odd size are not aligned for them.
__kernel void stack_mean_tuned(__global float *restrict out, __global const float *restrict frames,
                               int count, ulong pixels)
{
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;
    Total total = {0, 0, 0};
    __global const float *source = frames + i;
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
                total = add(total, v[k], 1);
        } else {
            total = add(total, batch, 8);
        }
    }
    for (; count > 0; --count, source += pixels)
        total = add(total, *source, 1);
    // An infinity makes `lost` NaN.
    out[i] = (isinf(total.sum) ? total.sum : total.sum + total.lost) / total.valid;
}
