// A single block does it all, with no scratch memory and nothing to clear. It takes COLUMNS
// saturations at a time from the top, so for most pictures it waits for memory only once.
// peak_hue_launch.py defines COLUMNS, ROWS and BATCH.
extern "C" __global__ void __launch_bounds__(COLUMNS * ROWS, 1)
peak_hue_tuned(int *__restrict__ out, const unsigned *__restrict__ histogram, int hues,
               int saturations)
{
    __shared__ unsigned top, top_count, top_hue;
    const bool is_leader = threadIdx.x == 0 && threadIdx.y == 0;
    if (is_leader)
        top = 0, top_count = 0, top_hue = ~0u;

    unsigned saturation, own_count = 0, own_hue = 0;
    int end = saturations;
    do {
        // Past an edge, the last bin is read again: a branch would hold up the loads.
        saturation = max(end - 1 - (int)threadIdx.x, 0);
        for (int first = threadIdx.y; first < hues; first += BATCH * ROWS) {
            unsigned counts[BATCH];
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
    } while (!__syncthreads_or(own_count != 0) && end > 0);

    atomicMax(&top, own_count ? saturation : 0);
    __syncthreads();
    atomicMax(&top_count, saturation == top ? own_count : 0);
    __syncthreads();
    atomicMin(&top_hue, saturation == top && own_count == top_count ? own_hue : ~0u);
    __syncthreads();
    if (is_leader)
        out[0] = top_hue, out[1] = top, out[2] = min(top_count, 0x7fffffffu);
}
