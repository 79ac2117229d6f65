// One launch of one block, which needs no scratch memory and nothing cleared. The block's x runs
// along the saturations, so that its loads are side by side, and its y shares out the hues.
extern "C" __global__ void __launch_bounds__(1024)
peak_hue_tuned(int *__restrict__ out, const unsigned *__restrict__ histogram, unsigned hues,
               unsigned saturations)
{
    __shared__ unsigned top, most, peak;
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    if (thread == 0)
        top = 0, most = 0, peak = ~0u;
    __syncthreads();

    unsigned highest = 0;
    for (unsigned saturation = threadIdx.x; saturation < saturations; saturation += blockDim.x) {
        unsigned any = 0;
#pragma unroll 15
        for (unsigned hue = threadIdx.y; hue < hues; hue += blockDim.y)
            any |= histogram[(size_t)hue * saturations + saturation];
        highest = any ? saturation : highest;
    }
    atomicMax(&top, highest);
    __syncthreads();

    unsigned own_most = 0, own_peak = thread;
    for (unsigned hue = thread; hue < hues; hue += blockDim.x * blockDim.y) {
        const unsigned count = histogram[(size_t)hue * saturations + top];
        if (count > own_most)
            own_most = count, own_peak = hue;
    }
    atomicMax(&most, own_most);
    __syncthreads();
    atomicMin(&peak, own_most == most ? own_peak : ~0u);
    __syncthreads();
    if (thread == 0)
        out[0] = peak, out[1] = top, out[2] = min(most, 0x7fffffffu);
}
