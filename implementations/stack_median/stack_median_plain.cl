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

// Finds the two middle keys by bisection, one bit for each pass over the frames. Sorting would need
// an array in each work-item, and so a limit on the number of frames.
__kernel void stack_median_plain(__global float *out, __global const float *frames, int count,
                                 ulong pixels)
{
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;
    int valid = 0;
    for (int frame = 0; frame < count; ++frame)
        valid += !isnan(frames[frame * pixels + i]);
    uint lower = 0, upper = 0;
    for (uint bit = 0x80000000u; bit; bit >>= 1) {
        int below_lower = 0, below_upper = 0;
        for (int frame = 0; frame < count; ++frame) {
            uint key = key_of(frames[frame * pixels + i]);
            below_lower += key < (lower | bit);
            below_upper += key < (upper | bit);
        }
        if (below_lower <= (valid - 1) / 2)
            lower |= bit;
        if (below_upper <= valid / 2)
            upper |= bit;
    }
    out[i] = 0.5f * value_of(lower) + 0.5f * value_of(upper);
}
