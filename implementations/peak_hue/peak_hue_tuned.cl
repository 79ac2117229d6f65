// A single work-group does it all, with no scratch memory and nothing to clear. It takes COLUMNS
// saturations at a time from the top, so for most pictures it waits for memory only once.
// peak_hue_launch.py defines COLUMNS, ROWS and BATCH.
__kernel __attribute__((reqd_work_group_size(COLUMNS, ROWS, 1)))
void peak_hue_tuned(__global int *restrict out, __global const uint *restrict histogram, int hues,
                    int saturations)
{
    __local uint top, top_count, top_hue;
    const int x = get_local_id(0), y = get_local_id(1);
    if (x == 0 && y == 0)
        top = 0, top_count = 0, top_hue = ~0u;

    uint saturation, own_count = 0, own_hue = 0;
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
                if (counts[k] > own_count)
                    own_count = counts[k], own_hue = min(first + k * ROWS, hues - 1);
        }
        end -= COLUMNS;
        barrier(CLK_LOCAL_MEM_FENCE);  // Every work-item has read the last pass's `top`.
        atomic_max(&top, own_count ? saturation : 0);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (top == 0 && end > 0);

    atomic_max(&top_count, saturation == top ? own_count : 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_min(&top_hue, saturation == top && own_count == top_count ? own_hue : ~0u);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (x == 0 && y == 0)
        out[0] = top_hue, out[1] = top, out[2] = min(top_count, 0x7fffffffu);
}
