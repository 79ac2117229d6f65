// One pixel a work-item: every frame is read once, into a register, and a median network of min
// and max steps does the rest while other work-items wait for memory.
// stack_median_network.py writes these macros for the stack at hand. These are for four frames.
#ifndef SLOTS
#define SLOTS 4
#define SLOT_STEP 4
#define NETWORK ORDER(0, 2) ORDER(1, 3) ORDER(0, 1) ORDER(2, 3) ORDER(1, 2)
#endif

#define ORDER(low, high)                            \
    {                                               \
        float least = fmin(slot[low], slot[high]);  \
        slot[high] = fmax(slot[low], slot[high]);   \
        slot[low] = least;                          \
    }

// Needs SLOTS - SLOT_STEP < count <= SLOTS, so that only the last few loads depend on the count.
__kernel void stack_median_tuned(__global float *restrict out,
                                 __global const float *restrict frames, int count, ulong pixels)
{
    size_t i = get_global_id(0);
    if (i >= pixels)
        return;
    float slot[SLOTS];
    __global const float *source = frames + i;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k, source += pixels)
        slot[k] = k <= SLOTS - SLOT_STEP || k < count ? *source : NAN;

    // Missing values become +inf and -inf in turn, which keeps the median in the middle slots.
    float fill = INFINITY;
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
