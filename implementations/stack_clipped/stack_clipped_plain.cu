// Each thread reads one pixel's values again for every step. Sorting them would need an array in
// each thread, and so a limit on the number of frames.
#define LARGEST 3.402823466e38f
#define FOR_EACH_VALUE                          \
    for (int frame = 0; frame < count; ++frame) \
        if (value = pixel[frame * pixels], low <= value && value <= high)

__device__ float clipped_mean(const float *pixel, int count, size_t pixels, float sigma,
                              int iterations)
{
    float low = -LARGEST, high = LARGEST;  // The values in play lie between these.
    float lower = 0, upper = 0;            // The middle two of them.
    float value;
    for (int left = iterations;; --left) {
        int n = 0;
        float least = LARGEST, most = -LARGEST;
        FOR_EACH_VALUE {
            ++n;
            least = fminf(least, value);
            most = fmaxf(most, value);
        }
        if (n == 0)
            return __uint_as_float(0x7fc00000u);

        // Bisection, in which each end moves on to the nearest value.
        if (left)
            lower = least, upper = most;
        while (left && lower < upper) {
            float pivot = 0.5f * lower + 0.5f * upper, under = lower, over = upper;
            if (pivot < lower || pivot >= upper)
                pivot = lower;
            int below = 0;
            FOR_EACH_VALUE {
                below += value <= pivot;
                under = value <= pivot ? fmaxf(under, value) : under;
                over = value <= pivot ? over : fminf(over, value);
            }
            if (2 * below == n) {
                lower = under, upper = over;
                break;
            }
            if (2 * below > n)
                upper = under;
            else
                lower = over;
        }

        // Sums are taken from the middle, so they keep their digits, and in units of a power of
        // two near the largest value, so no square leaves the range of a float.
        const float size = fminf(fmaxf(fmaxf(-least, most), 1e-30f), 1e30f);
        const unsigned exponent = __float_as_uint(size) & 0x7f800000u;
        const float unit = __uint_as_float(exponent);
        const float scale = __uint_as_float(0x7f000000u - exponent), origin = lower * scale;
        float sum = 0, squares = 0;
        FOR_EACH_VALUE {
            const float deviation = value * scale - origin;
            sum += deviation;
            squares += deviation * deviation;
        }
        const float mean = sum / n;
        if (left == 0)
            return (origin + mean) * unit;

        // Rounding must not clip the middle two, which a sigma of 1 or more always keeps.
        const float median = 0.5f * (origin + upper * scale);
        const float reach = sigma * sqrtf(fmaxf(squares / n - mean * mean, 0));
        low = fmaxf(fminf((median - reach) * unit, lower), -LARGEST);
        high = fminf(fmaxf((median + reach) * unit, upper), LARGEST);
        if (left == 1 || (low <= least && most <= high))
            left = 1;  // As in astropy, the last bounds may take back values that were clipped.
        else
            low = fmaxf(low, least), high = fminf(high, most);
    }
}

extern "C" __global__ void stack_clipped_plain(float *out, const float *frames, int count,
                                               size_t pixels, float sigma, int iterations)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < pixels)
        out[i] = clipped_mean(frames + i, count, pixels, sigma, iterations);
}
