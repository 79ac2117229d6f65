// One pixel a thread: every frame is read once, into a register, and a network of min and max
// steps sorts them. A round of clipping then only moves the two ends of a range. Registers cannot
// be indexed, so the sorted values go to shared memory for that.
// stack_clipped_network.py defines SLOTS, SLOT_STEP, THREADS and NETWORK for the stack at hand.
#define ORDER(low, high)                            \
    {                                               \
        float least = fminf(slot[low], slot[high]); \
        slot[high] = fmaxf(slot[low], slot[high]);  \
        slot[low] = least;                          \
    }
// Each thread has a column to itself, so there are no barriers and no bank conflicts.
#define SORTED(rank) columns[rank][threadIdx.x]

// Needs SLOTS - SLOT_STEP < count <= SLOTS, so that only the last few loads depend on the count.
extern "C" __global__ void __launch_bounds__(THREADS)
stack_clipped_tuned(float *__restrict__ out, const float *__restrict__ frames, int count,
                    size_t pixels, float sigma, int iterations)
{
    __shared__ float columns[SLOTS][THREADS];
    const float infinity = __uint_as_float(0x7f800000u);
    size_t i = blockIdx.x * (size_t)THREADS + threadIdx.x;
    if (i >= pixels)
        return;
    float slot[SLOTS];
    const float *source = frames + i;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k, source += pixels)
        slot[k] = k <= SLOTS - SLOT_STEP || k < count ? *source : infinity;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k)
        slot[k] = fminf(slot[k], infinity);  // NaN becomes infinity.
    NETWORK
#pragma unroll
    for (int k = 0; k < SLOTS; ++k)
        SORTED(k) = slot[k];

    int first_finite = 0, last_finite = count - 1;
    while (last_finite >= 0 && SORTED(last_finite) == infinity)
        --last_finite;
    while (first_finite <= last_finite && SORTED(first_finite) == -infinity)
        ++first_finite;
    if (first_finite > last_finite) {
        out[i] = __uint_as_float(0x7fc00000u);
        return;
    }

    int first = first_finite, last = last_finite;  // The values in play.
    for (int left = iterations;; --left) {
        // Sums are taken from the middle, so they keep their digits, and in units of a power of
        // two near the largest value, so no square leaves the range of a float.
        const float lower = SORTED((first + last) >> 1), upper = SORTED((first + last + 1) >> 1);
        const float size = fminf(fmaxf(fmaxf(-SORTED(first), SORTED(last)), 1e-30f), 1e30f);
        const unsigned exponent = __float_as_uint(size) & 0x7f800000u;
        const float unit = __uint_as_float(exponent);
        const float scale = __uint_as_float(0x7f000000u - exponent), origin = lower * scale;
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int rank = first; rank <= last; ++rank) {
            const float deviation = SORTED(rank) * scale - origin;
            sum += deviation;
            squares += deviation * deviation;
        }
        const float share = 1.0f / (last - first + 1), mean = sum * share;

        // The middle two stop the searches: a sigma of 1 or more keeps them, whatever the rounding.
        const float median = 0.5f * (origin + upper * scale);
        const float reach = sigma * sqrtf(fmaxf(squares * share - mean * mean, 0));
        const float low = fminf((median - reach) * unit, lower);
        const float high = fmaxf((median + reach) * unit, upper);
        int start = first_finite, end = last_finite;
        while (SORTED(start) < low)
            ++start;
        while (SORTED(end) > high)
            --end;
        if (left == 0 || (start == first && end == last)) {
            out[i] = (origin + mean) * unit;
            return;
        }
        // As in astropy, the last bounds may take back values that were clipped.
        if (left == 1 || (start <= first && last <= end))
            first = start, last = end, left = 1;
        else
            first = max(first, start), last = min(last, end);
    }
}
