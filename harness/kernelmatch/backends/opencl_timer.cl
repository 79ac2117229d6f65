// Keeps the queue busy: each step depends on the last, so none can be skipped. Markers behind a
// user event would be simpler, but read over 100 microseconds too high on NVIDIA.
__kernel void hold(__global uint *sink, uint steps)
{
    uint state = steps;
    for (uint i = 0; i < steps; ++i)
        state = (state ^ (state >> 7)) * 1664525u + i;
    *sink = state;
}

// The buffer holds zeros, so the store never runs; it stops the compiler from dropping the load.
__kernel void scrub(__global uint4 *buffer)
{
    uint4 value = buffer[get_global_id(0)];
    if (value.x | value.y | value.z | value.w)
        buffer[0] = value;
}

// Copies 16 bytes a work-item, for the ceiling.
__kernel void stream(__global uint4 *target, __global const uint4 *source)
{
    target[get_global_id(0)] = source[get_global_id(0)];
}
