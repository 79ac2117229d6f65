// For more frames than a thread has registers: a radix selection, which finds four bits of the
// lower middle value in each pass. It reads the stack at most nine times, however long that is.
// The host defines THREADS, the size of a block.
#define BINS 16

// Keys are in the same order as the floats that they stand for, with NaN last.
__device__ unsigned key_of(float value)
{
    unsigned bits = __float_as_uint(value);
    return isnan(value) ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ float value_of(unsigned key)
{
    return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key);
}

extern "C" __global__ void stack_median_radix(float *__restrict__ out,
                                              const float *__restrict__ frames, int count,
                                              size_t pixels)
{
    // Each thread has a column to itself, so there are no barriers and no bank conflicts.
    __shared__ int bins[BINS][THREADS];
    const unsigned column = threadIdx.x;
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;

    // The candidates are the keys whose `known` bits equal `prefix`; `rank` counts among them.
    unsigned prefix = 0, known = 0;
    int candidates = count, valid = 0, rank = 0;
    for (int shift = 28; shift >= 0; shift -= 4) {
        for (int bin = 0; bin < BINS; ++bin)
            bins[bin][column] = 0;
        valid = 0;
#pragma unroll 8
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

    // What candidates remain are equal. The upper middle is one of them, or else the next key up.
    unsigned lower = 0, next = ~0u;
#pragma unroll 8
    for (int frame = 0; frame < count; ++frame) {
        unsigned key = key_of(frames[frame * pixels + i]);
        lower = (key & known) == prefix ? key : lower;
        next = (key & known) > prefix ? min(key, next) : next;
    }
    unsigned upper = valid % 2 || rank + 1 < candidates ? lower : next;
    out[i] = 0.5f * value_of(lower) + 0.5f * value_of(upper);
}
