// In one launch, each work-group searches a tile, and the last group to finish writes the answer.
// A key holds a saturation above an inverted position, so the highest key is the first maximum.
// Every pixel is read whatever the picture.
// most_saturated_launch.py defines THREADS, LOADS and TILE.
#define POSITION_MASK 0xffffffu

uint key_of(uint saturation, uint position)
{
    return (saturation << 24) | (POSITION_MASK - position);
}

uint best_of_four(uint word, uint position)
{
    return max(max(key_of(word, position), key_of(word >> 8, position + 1)),
               max(key_of(word >> 16, position + 2), key_of(word >> 24, position + 3)));
}

uint best_of_group(__local uint *best, uint key)
{
    if (get_local_id(0) == 0)
        *best = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_max(best, key);
    barrier(CLK_LOCAL_MEM_FENCE);
    return *best;
}

// `scratch` has a word for each group and one more. All are zero before a launch, and after it.
__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void most_saturated_tuned(__global int *restrict out, volatile __global uint *scratch,
                          __global const uchar *restrict hue,
                          __global const uchar *restrict saturation, ulong n, ulong width)
{
    __local uint group_best, is_last;
    volatile __global uint *groups_done = scratch, *keys = scratch + 1;
    const uint tiles = get_num_groups(0);
    const ulong first = get_group_id(0) * (ulong)TILE;
    const uint item = get_local_id(0), pixels = min(n - first, (ulong)TILE), vectors = pixels / 16;
    __global const uchar *tile = saturation + first;

    // All loads are issued before any is used. Zeros past the end lose every tie to real pixels.
    // The cast promises the alignment that buffers have; vload16 would load single bytes.
    uint4 loaded[LOADS];
#pragma unroll
    for (uint i = 0; i < LOADS; ++i) {
        loaded[i] = 0;
        if (i * THREADS + item < vectors)
            loaded[i] = ((__global const uint4 *)tile)[i * THREADS + item];
    }
    uint best = 0;
#pragma unroll 1
    for (uint leftover = 16 * vectors + item; leftover < pixels; leftover += THREADS)
        best = max(best, key_of(tile[leftover], leftover));
#pragma unroll
    for (uint i = 0; i < LOADS; ++i) {
        uint key = max(max(best_of_four(loaded[i].x, 0), best_of_four(loaded[i].y, 4)),
                       max(best_of_four(loaded[i].z, 8), best_of_four(loaded[i].w, 12)));
        best = max(best, key - 16 * (i * THREADS + item));
    }
    best = best_of_group(&group_best, best);

    // OpenCL has no fence between groups, but its atomics are seen by all. So keys travel by
    // atomics alone, and the last group waits for any that the count overtook: no key is zero.
    if (item == 0) {
        atomic_xchg(&keys[get_group_id(0)], best);
        is_last = atomic_inc(groups_done) == tiles - 1;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!is_last)
        return;

    uint best_tile = 0, key_in_tile = 0;
    for (uint group = item; group < tiles; group += THREADS) {
        uint key = 0;
        while (key == 0)
            key = atomic_xchg(&keys[group], 0);
        if (key_of(key >> 24, group) > best_tile)
            best_tile = key_of(key >> 24, group), key_in_tile = key;
    }
    if (best_of_group(&group_best, best_tile) == best_tile) {
        ulong i = (~best_tile & POSITION_MASK) * (ulong)TILE + (~key_in_tile & POSITION_MASK);
        out[0] = hue[i];
        out[1] = best_tile >> 24;
        out[2] = i / width;
        out[3] = i % width;
        atomic_xchg(groups_done, 0);
    }
}
