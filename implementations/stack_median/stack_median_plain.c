// Each thread finds the two middle keys of one pixel by bisection, one bit for each pass over the
// frames. Sorting would need an array in each thread, and so a limit on the number of frames.
// common/portable_c.py makes this CUDA or OpenCL, and stack_median_keys.h defines the keys.
KERNEL stack_median_plain(GLOBAL float *out, GLOBAL const float *frames, int count, Size pixels)
{
    size_t i = GLOBAL_ID(BLOCK_SIZE);
    if (i >= pixels)
        return;
    int valid = 0;
    for (int frame = 0; frame < count; ++frame)
        valid += !isnan(frames[frame * pixels + i]);
    unsigned lower = 0, upper = 0;
    for (unsigned bit = 0x80000000u; bit; bit >>= 1) {
        int below_lower = 0, below_upper = 0;
        for (int frame = 0; frame < count; ++frame) {
            unsigned key = key_of(frames[frame * pixels + i]);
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
