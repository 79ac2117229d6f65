// Each thread averages one pixel over all frames.
// A running float32 sum loses digits over many bright frames, and float64 is slow on most cards.
// So `lost` collects the rounding error of each addition (Knuth's two-sum).
extern "C" __global__ void stack_mean_plain(float *out, const float *frames, int count,
                                            size_t pixels)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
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
