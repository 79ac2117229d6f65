// Each thread reads one pixel's values again for every step. Sorting them would need an array in
// each thread, and so a limit on the number of frames.
// common/portable_c.py makes this CUDA or OpenCL.
#define FOR_EACH_VALUE                          \
    for (int frame = 0; frame < count; ++frame) \
        if (value = pixel[frame * pixels], low <= value && value <= high)

DEVICE float clipped_mean(GLOBAL const float *pixel, int count, Size pixels, float sigma,
                          int iterations)
{
    float low = -MAX_FLOAT, high = MAX_FLOAT;  // The values not clipped so far lie between these.
    float lower = 0, upper = 0;                // These are the middle two of those values.
    float value;
    for (int rounds_left = iterations;; --rounds_left) {
        int n = 0;
        float smallest = MAX_FLOAT, largest = -MAX_FLOAT;
        FOR_EACH_VALUE {
            ++n;
            smallest = fmin(smallest, value);
            largest = fmax(largest, value);
        }
        if (n == 0)
            return QUIET_NAN;

        // Find the middle two by bisection. Each end moves on to the nearest value.
        if (rounds_left)
            lower = smallest, upper = largest;
        while (rounds_left && lower < upper) {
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
        const float size = fmin(fmax(fmax(-smallest, largest), 1e-30f), 1e30f);
        const unsigned exponent = as_uint(size) & 0x7f800000u;
        const float unit = as_float(exponent);
        const float scale = as_float(0x7f000000u - exponent), origin = lower * scale;
        float sum = 0, squares = 0;
        FOR_EACH_VALUE {
            const float deviation = value * scale - origin;
            sum += deviation;
            squares += deviation * deviation;
        }
        const float mean = sum / n;
        if (rounds_left == 0)
            return (origin + mean) * unit;

        // Rounding must not clip the middle two, which a sigma of 1 or more always keeps.
        const float median = 0.5f * (origin + upper * scale);
        const float reach = sigma * sqrt(fmax(squares / n - mean * mean, 0.0f));
        low = fmax(fmin((median - reach) * unit, lower), -MAX_FLOAT);
        high = fmin(fmax((median + reach) * unit, upper), MAX_FLOAT);
        if (rounds_left == 1 || (low <= smallest && largest <= high))
            rounds_left = 1;  // As in astropy, the last bounds may take back clipped values.
        else
            low = fmax(low, smallest), high = fmin(high, largest);
    }
}

KERNEL stack_clipped_plain(GLOBAL float *out, GLOBAL const float *frames, int count, Size pixels,
                           float sigma, int iterations)
{
    size_t i = GLOBAL_ID(BLOCK_SIZE);
    if (i < pixels)
        out[i] = clipped_mean(frames + i, count, pixels, sigma, iterations);
}
