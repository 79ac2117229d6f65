// Each work-group searches a tile, and a second launch compares the tiles: OpenCL does not
// promise that one group sees another's writes within a launch.
// A key holds a saturation above an inverted position, so the highest key is the first maximum.
// Every pixel is read whatever the picture.
#ifndef THREADS
#define THREADS 256
#endif
#ifndef LOADS
#define LOADS 4
#endif
#define TILE (16 * LOADS * THREADS)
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

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void search(__global uint *restrict keys, __global const uchar *restrict saturation, ulong n)
{
    __local uint group_best;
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
    if (item == 0)
        keys[get_group_id(0)] = best;
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void describe(__global int *restrict out, __global const uint *restrict keys, uint tiles,
              __global const uchar *restrict hue, ulong width)
{
    __local uint group_best;
    uint best = 0;
    for (uint tile = get_local_id(0); tile < tiles; tile += THREADS)
        best = max(best, key_of(keys[tile] >> 24, tile));
    best = best_of_group(&group_best, best);
    if (get_local_id(0) == 0) {
        uint tile = ~best & POSITION_MASK;
        ulong i = tile * (ulong)TILE + (~keys[tile] & POSITION_MASK);
        out[0] = hue[i];
        out[1] = best >> 24;
        out[2] = i / width;
        out[3] = i % width;
    }
}
