// The kernels that prepare a timed sample.

// Keeps the queue busy: each step depends on the last, so none can be skipped. Markers behind a
// user event would be simpler, but read over 100 microseconds too high on NVIDIA.
__kernel void block_stream(__global uint *sink, uint steps)
{
    uint state = steps;
    for (uint i = 0; i < steps; ++i)
        state = (state ^ (state >> 7)) * 1664525u + i;
    *sink = state;
}

// Evicts the cache by reading. The buffer holds zeros, so the store never runs; it is there to
// stop the compiler from dropping the load.
__kernel void flush_l2(__global uint4 *buffer)
{
    uint4 value = buffer[get_global_id(0)];
    if (value.x | value.y | value.z | value.w)
        buffer[0] = value;
}
