// Each work-item averages one pixel over all frames.
// A running float32 sum loses digits over many bright frames, and not every device has float64.
// So `lost` collects the rounding error of each addition (Knuth's two-sum).
__kernel void stack_mean_plain(__global float *out, __global const float *frames, int count,
                               ulong pixels)
{
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;
    float sum = 0, lost = 0;
    int valid = 0;
    for (int frame = 0; frame < count; ++frame) {
        float value = frames[frame * pixels + i];
        if (!isnan(value)) {
            float next = sum + value, added = next - sum;
            lost += (sum - (next - added)) + (value - added);
            sum = next;
            ++valid;
        }
    }
    out[i] = (isinf(sum) ? sum : sum + lost) / valid;  // An infinity makes `lost` NaN.
}
