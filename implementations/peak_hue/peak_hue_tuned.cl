// One launch of one work-group, which needs no scratch memory and nothing cleared. The group's x
// runs along the saturations, so that its loads are side by side, and its y shares out the hues.
__kernel void peak_hue_tuned(__global int *restrict out, __global const uint *restrict histogram,
                             uint hues, uint saturations)
{
    __local uint top, most, peak;
    const uint x = get_local_id(0), y = get_local_id(1);
    const uint width = get_local_size(0), height = get_local_size(1), item = y * width + x;
    if (item == 0)
        top = 0, most = 0, peak = ~0u;
    barrier(CLK_LOCAL_MEM_FENCE);

    uint highest = 0;
    for (uint saturation = x; saturation < saturations; saturation += width) {
        uint bits = 0;
#pragma unroll 15
        for (uint hue = y; hue < hues; hue += height)
            bits |= histogram[(size_t)hue * saturations + saturation];
        highest = bits ? saturation : highest;
    }
    atomic_max(&top, highest);
    barrier(CLK_LOCAL_MEM_FENCE);

    uint own_most = 0, own_peak = item;
    for (uint hue = item; hue < hues; hue += width * height) {
        const uint count = histogram[(size_t)hue * saturations + top];
        if (count > own_most)
            own_most = count, own_peak = hue;
    }
    atomic_max(&most, own_most);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_min(&peak, own_most == most ? own_peak : ~0u);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0)
        out[0] = peak, out[1] = top, out[2] = min(most, 0x7fffffffu);
}
