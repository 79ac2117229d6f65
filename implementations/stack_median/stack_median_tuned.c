// Each thread computes one pixel. It reads every frame once, into a register, and a median network
// of min and max steps does the rest while other warps wait for memory.
// common/portable_c.py makes this CUDA or OpenCL, and common/sorting_networks.py writes the macros
// for the stack at hand. For four slots, NETWORK would be
//     ORDER(0, 2) ORDER(1, 3) ORDER(0, 1) ORDER(2, 3) ORDER(1, 2)

// It needs SLOTS - SLOT_STEP < count <= SLOTS, so that only the last few loads depend on the count.
KERNEL stack_median_tuned(GLOBAL float *RESTRICT out, GLOBAL const float *RESTRICT frames,
                          int count, Size pixels)
{
    size_t i = GLOBAL_ID(BLOCK_SIZE);
    if (i >= pixels)
        return;
    float slot[SLOTS];
    GLOBAL const float *source = frames + i;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k, source += pixels)
        slot[k] = k <= SLOTS - SLOT_STEP || k < count ? *source : QUIET_NAN;

    // Missing values become +inf and -inf in turn, which keeps the median in the middle slots.
    float fill = INF;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k) {
        if (isnan(slot[k])) {
            slot[k] = fill;
            fill = -fill;
        }
    }
    NETWORK
    // An odd number of fills has one +inf too many. Nothing but fills gives -inf + inf, so NaN.
    float lower = slot[SLOTS / 2 - 1], upper = slot[SLOTS / 2];
    out[i] = fill < 0 ? lower : 0.5f * lower + 0.5f * upper;
}
