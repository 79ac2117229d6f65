// One pixel a thread: every frame is read once, into a register, and a median network of min and
// max steps does the rest while other warps wait for memory.
// stack_median_network.py writes these macros for the stack at hand. These are for four frames.
#ifndef SLOTS
#define SLOTS 4
#define SLOT_STEP 4
#define NETWORK ORDER(0, 2) ORDER(1, 3) ORDER(0, 1) ORDER(2, 3) ORDER(1, 2)
#endif

#define ORDER(low, high)                            \
    {                                               \
        float least = fminf(slot[low], slot[high]); \
        slot[high] = fmaxf(slot[low], slot[high]);  \
        slot[low] = least;                          \
    }

// Needs SLOTS - SLOT_STEP < count <= SLOTS, so that only the last few loads depend on the count.
extern "C" __global__ void stack_median_tuned(float *__restrict__ out,
                                              const float *__restrict__ frames, int count,
                                              size_t pixels)
{
    const float infinity = __uint_as_float(0x7f800000u), missing = __uint_as_float(0x7fc00000u);
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= pixels)
        return;
    float slot[SLOTS];
    const float *source = frames + i;
#pragma unroll
    for (int k = 0; k < SLOTS; ++k, source += pixels)
        slot[k] = k <= SLOTS - SLOT_STEP || k < count ? *source : missing;

    // Missing values become +inf and -inf in turn, which keeps the median in the middle slots.
    float fill = infinity;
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
