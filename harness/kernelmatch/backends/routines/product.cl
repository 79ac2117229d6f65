// A product of two stacks of matrices. A group of SIDE x SIDE work-items computes one tile of the
// result over one slice of the sum. The host defines T and the constants in capitals.

#define TILE (SIDE * RESULTS)
// Two tiles of this depth take at most 17 KB of local memory.
#define STEP ((int)sizeof(T) > 8 ? 8 : 16)
// Terms are summed in blocks, as BLAS sums them, so that rounding errors grow slowly.
#define BLOCK 256

T times(T a, T b)
{
#if IS_COMPLEX
    return (T)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
#else
    return a * b;
#endif
}

// Copies a tile to local memory, with neighbouring work-items on neighbouring addresses.
void load(__local T *tile, __global const T *matrix, bool is_term_major, long length, long depth,
          long first, long first_term, long stop)
{
    for (int i = get_local_id(0); i < STEP * TILE; i += SIDE * SIDE) {
        int term = is_term_major ? i / TILE : i % STEP, place = is_term_major ? i % TILE : i / STEP;
        long k = first_term + term, n = first + place;
        T value = (T)(0);
        if (k < stop && n < length)
            value = matrix[is_term_major ? k * length + n : n * depth + k];
        tile[term * (TILE + 1) + place] = value;
    }
}

__kernel __attribute__((reqd_work_group_size(SIDE * SIDE, 1, 1)))
void product(__global T *out, __global const T *a, __global const T *b,
             long count, long rows, long columns, long depth, long slices)
{
    __local T a_tile[STEP * (TILE + 1)], b_tile[STEP * (TILE + 1)];
    long across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    long group = get_group_id(0), plane = group / (across * down);
    long left = group % across * TILE, top = group / across % down * TILE;
    long slice_depth = (depth + slices - 1) / slices;
    long start = plane / count * slice_depth, stop = min(start + slice_depth, depth);
    int x = get_local_id(0) % SIDE, y = get_local_id(0) / SIDE;
    a += plane % count * rows * depth;
    b += plane % count * columns * depth;

    T total[RESULTS][RESULTS], part[RESULTS][RESULTS];
    for (int i = 0; i < RESULTS; i++)
        for (int j = 0; j < RESULTS; j++)
            total[i][j] = part[i][j] = (T)(0);
    for (long k = start; k < stop; k += STEP) {
        load(a_tile, a, A_BY_COLUMNS, rows, depth, top, k, stop);
        load(b_tile, b, !B_BY_COLUMNS, columns, depth, left, k, stop);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int term = 0; term < STEP; term++)
            for (int i = 0; i < RESULTS; i++)
                for (int j = 0; j < RESULTS; j++)
                    part[i][j] += times(a_tile[term * (TILE + 1) + y + i * SIDE],
                                        b_tile[term * (TILE + 1) + x + j * SIDE]);
        if ((k - start + STEP) % BLOCK == 0)
            for (int i = 0; i < RESULTS; i++)
                for (int j = 0; j < RESULTS; j++) {
                    total[i][j] += part[i][j];
                    part[i][j] = (T)(0);
                }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < RESULTS; i++)
        for (int j = 0; j < RESULTS; j++) {
            long row = top + y + i * SIDE, column = left + x + j * SIDE;
            if (row < rows && column < columns)
                out[(plane * rows + row) * columns + column] = total[i][j] + part[i][j];
        }
}

__kernel void add_slices(long size, __global T *out, __global const T *parts, long slices)
{
    long i = get_global_id(0);
    if (i >= size) return;
    T total = parts[i];
    for (long slice = 1; slice < slices; slice++)
        total += parts[slice * size + i];
    out[i] = total;
}
