// One launch of one block, which needs no scratch memory and nothing cleared. It takes COLUMNS
// saturations at a time from the top, so for most pictures it waits for memory only once.
// peak_hue_launch.py defines COLUMNS, ROWS and BATCH.
extern "C" __global__ void __launch_bounds__(COLUMNS * ROWS, 1)
peak_hue_tuned(int *__restrict__ out, const unsigned *__restrict__ histogram, int hues,
               int saturations)
{
    __shared__ unsigned top, most, peak;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
    if (leads)
        top = 0, most = 0, peak = ~0u;

    unsigned saturation, own_most = 0, own_peak = 0;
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
                if (counts[k] > own_most)
                    own_most = counts[k], own_peak = min(first + k * ROWS, hues - 1);
        }
        end -= COLUMNS;
    } while (!__syncthreads_or(own_most != 0) && end > 0);

    atomicMax(&top, own_most ? saturation : 0);
    __syncthreads();
    atomicMax(&most, saturation == top ? own_most : 0);
    __syncthreads();
    atomicMin(&peak, saturation == top && own_most == most ? own_peak : ~0u);
    __syncthreads();
    if (leads)
        out[0] = peak, out[1] = top, out[2] = min(most, 0x7fffffffu);
}
