// Each thread computes one pixel. It reads every frame once, into a register, and a network of min
// and max steps sorts them. A round of clipping then only moves the two ends of a range. Registers
// cannot be indexed, so the sorted values go to shared memory for that.
// common/portable_c.py makes this CUDA or OpenCL, and stack_clipped_launch.py defines the macros.

// Each thread has a column to itself, so there are no barriers and no bank conflicts.
#define SORTED(rank) columns[rank][LOCAL_ID]

// It needs SLOTS - SLOT_STEP < count <= SLOTS, so that only the last few loads depend on the count.
KERNEL LAUNCH_BOUNDS(THREADS)
stack_clipped_tuned(GLOBAL float *RESTRICT out, GLOBAL const float *RESTRICT frames, int count,
                    Size pixels, float sigma, int iterations)
{
    SHARED float columns[SLOTS][THREADS];
    size_t i = GLOBAL_ID(THREADS);
    if (i >= pixels)
        return;
    float slot[SLOTS];
    GLOBAL const float *source = frames + i;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k, source += pixels)
        slot[k] = k <= SLOTS - SLOT_STEP || k < count ? *source : INF;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k)
        slot[k] = fmin(slot[k], INF);  // NaN becomes infinity.
    NETWORK
#pragma unroll
    for (int k = 0; k < SLOTS; ++k)
        SORTED(k) = slot[k];

    int first_finite = 0, last_finite = count - 1;
    while (last_finite >= 0 && SORTED(last_finite) == INF)
        --last_finite;
    while (first_finite <= last_finite && SORTED(first_finite) == -INF)
        ++first_finite;
    if (first_finite > last_finite) {
        out[i] = QUIET_NAN;
        return;
    }

    int first = first_finite, last = last_finite;  // These ranks are not clipped so far.
    for (int rounds_left = iterations;; --rounds_left) {
        // Sums are taken from the middle, so they keep their digits, and in units of a power of
        // two near the largest value, so no square leaves the range of a float.
        const float lower = SORTED((first + last) >> 1), upper = SORTED((first + last + 1) >> 1);
        const float size = fmin(fmax(fmax(-SORTED(first), SORTED(last)), 1e-30f), 1e30f);
        const unsigned exponent = as_uint(size) & 0x7f800000u;
        const float unit = as_float(exponent);
        const float scale = as_float(0x7f000000u - exponent), origin = lower * scale;
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int rank = first; rank <= last; ++rank) {
            const float deviation = SORTED(rank) * scale - origin;
            sum += deviation;
            squares += deviation * deviation;
        }
        const float inverse_count = 1.0f / (last - first + 1), mean = sum * inverse_count;

        // The middle two stop the searches: a sigma of 1 or more keeps them, whatever the rounding.
        const float median = 0.5f * (origin + upper * scale);
        const float reach = sigma * sqrt(fmax(squares * inverse_count - mean * mean, 0.0f));
        const float low = fmin((median - reach) * unit, lower);
        const float high = fmax((median + reach) * unit, upper);
        int start = first_finite, end = last_finite;
        while (SORTED(start) < low)
            ++start;
        while (SORTED(end) > high)
            --end;
        if (rounds_left == 0 || (start == first && end == last)) {
            out[i] = (origin + mean) * unit;
            return;
        }
        // As in astropy, the last bounds may take back values that were clipped.
        if (rounds_left == 1 || (start <= first && last <= end))
            first = start, last = end, rounds_left = 1;
        else
            first = max(first, start), last = min(last, end);
    }
}
