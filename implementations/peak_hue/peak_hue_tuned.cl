// One launch of one work-group, which needs no scratch memory and nothing cleared. It takes COLUMNS
// saturations at a time from the top, so for most pictures it waits for memory only once.
// peak_hue_launch.py defines COLUMNS, ROWS and BATCH.
__kernel __attribute__((reqd_work_group_size(COLUMNS, ROWS, 1)))
void peak_hue_tuned(__global int *restrict out, __global const uint *restrict histogram, int hues,
                    int saturations)
{
    __local uint top, most, peak;
    const int x = get_local_id(0), y = get_local_id(1);
    if (x == 0 && y == 0)
        top = 0, most = 0, peak = ~0u;

    uint saturation, own_most = 0, own_peak = 0;
    int end = saturations;
    do {
        // Past an edge, the last bin is read again: a branch would hold up the loads.
        saturation = max(end - 1 - x, 0);
        for (int first = y; first < hues; first += BATCH * ROWS) {
            uint counts[BATCH];
#pragma unroll
            for (int k = 0; k < BATCH; ++k) {
                const size_t hue = min(first + k * ROWS, hues - 1);
                counts[k] = histogram[hue * saturations + saturation];
            }
#pragma unroll
            for (int k = 0; k < BATCH; ++k)
                if (counts[k] > own_most)
                    own_most = counts[k], own_peak = min(first + k * ROWS, hues - 1);
        }
        end -= COLUMNS;
        barrier(CLK_LOCAL_MEM_FENCE);  // Every work-item has read the last pass's `top`.
        atomic_max(&top, own_most ? saturation : 0);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (top == 0 && end > 0);

    atomic_max(&most, saturation == top ? own_most : 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_min(&peak, saturation == top && own_most == most ? own_peak : ~0u);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (x == 0 && y == 0)
        out[0] = peak, out[1] = top, out[2] = min(most, 0x7fffffffu);
}
