// For more frames than fit in registers: a radix selection, which finds four bits of the
// lower middle value in each pass. It reads the stack at most nine times, however long that is.
// The host defines THREADS, the most work-items in a group.
#define BINS 16

// Keys are in the same order as the floats that they stand for, with NaN last.
uint key_of(float value)
{
    uint bits = as_uint(value);
    return isnan(value) ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

float value_of(uint key)
{
    return as_float(key >> 31 ? key & 0x7fffffffu : ~key);
}

__kernel void stack_median_radix(__global float *restrict out,
                                 __global const float *restrict frames, int count, ulong pixels)
{
    // Each work-item has a column to itself, so there are no barriers and no bank conflicts.
    __local int bins[BINS][THREADS];
    const uint column = get_local_id(0);
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;

    // The candidates are the keys whose `known` bits equal `prefix`; `rank` counts among them.
    uint prefix = 0, known = 0;
    int candidates = count, valid = 0, rank = 0;
    for (int shift = 28; shift >= 0; shift -= 4) {
        for (int bin = 0; bin < BINS; ++bin)
            bins[bin][column] = 0;
        valid = 0;
        for (int frame = 0; frame < count; ++frame) {
            uint key = key_of(frames[frame * pixels + i]);
            valid += key != ~0u;
            bins[(key >> shift) % BINS][column] += (key & known) == prefix;
        }
        if (!known)
            rank = (valid - 1) / 2;
        uint bin = 0;
        for (; rank >= bins[bin][column]; ++bin)
            rank -= bins[bin][column];
        candidates = bins[bin][column];
        prefix |= bin << shift;
        known |= (BINS - 1u) << shift;
        if (candidates == 1)
            break;
    }

    // What candidates remain are equal. The upper middle is one of them, or else the next key up.
    uint lower = 0, next = ~0u;
    for (int frame = 0; frame < count; ++frame) {
        uint key = key_of(frames[frame * pixels + i]);
        lower = (key & known) == prefix ? key : lower;
        next = (key & known) > prefix ? min(key, next) : next;
    }
    uint upper = valid % 2 || rank + 1 < candidates ? lower : next;
    out[i] = 0.5f * value_of(lower) + 0.5f * value_of(upper);
}
