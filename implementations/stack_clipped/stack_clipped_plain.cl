// Each work-item reads one pixel's values again for every step. Sorting them would need an array in
// each work-item, and so a limit on the number of frames.
#define FOR_EACH_VALUE                          \
    for (int frame = 0; frame < count; ++frame) \
        if (value = pixel[frame * pixels], low <= value && value <= high)

float clipped_mean(__global const float *pixel, int count, ulong pixels, float sigma,
                   int iterations)
{
    float low = -FLT_MAX, high = FLT_MAX;  // The values in play lie between these.
    float lower = 0, upper = 0;            // The middle two of them.
    float value;
    for (int left = iterations;; --left) {
        int n = 0;
        float least = FLT_MAX, most = -FLT_MAX;
        FOR_EACH_VALUE {
            ++n;
            least = fmin(least, value);
            most = fmax(most, value);
        }
        if (n == 0)
            return NAN;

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
                under = value <= pivot ? fmax(under, value) : under;
                over = value <= pivot ? over : fmin(over, value);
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
        const float size = fmin(fmax(fmax(-least, most), 1e-30f), 1e30f);
        const uint exponent = as_uint(size) & 0x7f800000u;
        const float unit = as_float(exponent);
        const float scale = as_float(0x7f000000u - exponent), origin = lower * scale;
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
        const float reach = sigma * sqrt(fmax(squares / n - mean * mean, 0.0f));
        low = fmax(fmin((median - reach) * unit, lower), -FLT_MAX);
        high = fmin(fmax((median + reach) * unit, upper), FLT_MAX);
        if (left == 1 || (low <= least && most <= high))
            left = 1;  // As in astropy, the last bounds may take back values that were clipped.
        else
            low = fmax(low, least), high = fmin(high, most);
    }
}

__kernel void stack_clipped_plain(__global float *out, __global const float *frames, int count,
                                  ulong pixels, float sigma, int iterations)
{
    size_t i = get_global_id(0);
    if (i < pixels)
        out[i] = clipped_mean(frames + i, count, pixels, sigma, iterations);
}
