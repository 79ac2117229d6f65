// One step of a sorting network on the array `slot`, which stays in registers because every index
// is a constant. sorting_networks.py defines SLOTS, SLOT_STEP, and NETWORK as a list of such steps.
#define ORDER(low, high)                             \
    {                                                \
        float smaller = fmin(slot[low], slot[high]); \
        slot[high] = fmax(slot[low], slot[high]);    \
        slot[low] = smaller;                         \
    }
