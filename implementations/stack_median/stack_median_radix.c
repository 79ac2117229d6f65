// This radix selection is for stacks with more frames than a thread has registers. Each pass finds
// four bits of the lower middle key, so it reads the stack at most nine times, however long it is.
// common/portable_c.py makes this CUDA or OpenCL, stack_median_keys.h defines the keys, and
// stack_median_launch.py defines THREADS, the largest size of a block.
#define BINS 16

KERNEL stack_median_radix(GLOBAL float *RESTRICT out, GLOBAL const float *RESTRICT frames,
                          int count, Size pixels)
{
    // Each thread has a column to itself, so there are no barriers and no bank conflicts.
    SHARED int bins[BINS][THREADS];
    const unsigned column = LOCAL_ID;
    size_t i = GLOBAL_ID(BLOCK_SIZE);
    if (i >= pixels)
        return;

    // The candidates are the keys whose `known` bits equal `prefix`; `rank` counts among them.
    unsigned prefix = 0, known = 0;
    int candidates = count, valid = 0, rank = 0;
    for (int shift = 28; shift >= 0; shift -= 4) {
        for (int bin = 0; bin < BINS; ++bin)
            bins[bin][column] = 0;
        valid = 0;
#ifdef __CUDACC__
#pragma unroll 8
#endif
        for (int frame = 0; frame < count; ++frame) {
            unsigned key = key_of(frames[frame * pixels + i]);
            valid += key != ~0u;
            bins[(key >> shift) % BINS][column] += (key & known) == prefix;
        }
        if (!known)
            rank = (valid - 1) / 2;
        unsigned bin = 0;
        for (; rank >= bins[bin][column]; ++bin)
            rank -= bins[bin][column];
        candidates = bins[bin][column];
        prefix |= bin << shift;
        known |= (BINS - 1u) << shift;
        if (candidates == 1)
            break;
    }

    // The remaining candidates are equal. The upper middle is one of them, or the next key up.
    unsigned lower = 0, next = ~0u;
#ifdef __CUDACC__
#pragma unroll 8
#endif
    for (int frame = 0; frame < count; ++frame) {
        unsigned key = key_of(frames[frame * pixels + i]);
        lower = (key & known) == prefix ? key : lower;
        next = (key & known) > prefix ? min(key, next) : next;
    }
    unsigned upper = valid % 2 || rank + 1 < candidates ? lower : next;
    out[i] = 0.5f * value_of(lower) + 0.5f * value_of(upper);
}
