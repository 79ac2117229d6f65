// Each work-item does a strip of ROWS by COLUMNS cells, which hillshade_launch.py defines. It loads
// all its rows before it stores any: that keeps enough bytes in flight to fill the memory bus. The
// cells to the left and right are its neighbours' and come from the cache. COLUMNS must divide the
// width. The pointers are not `restrict`, or the compiler would move loads down among the stores.
// The casts promise the alignment that buffers have; vload4 would assume only 4 bytes.
#if COLUMNS == 4
typedef float4 Heights;
typedef uchar4 Shades;
#else
typedef float Heights;
typedef uchar Shades;
#endif

__kernel void hillshade_tuned(
    __global uchar *out, __global const float *elevation, int height, int width,
    float scale_x, float scale_y, float east, float north, float up)
{
    const uchar nodata = 0;
    int x = COLUMNS * get_global_id(0);
    int strip = get_global_id(2) * get_global_size(1) + get_global_id(1);
    int row_above = strip * ROWS;
    int rows_left = height - 2 - row_above;
    if (x >= width)
        return;
    if (row_above == 0) {
        for (int c = 0; c < COLUMNS; ++c)
            out[x + c] = out[(size_t)(height - 1) * width + x + c] = nodata;
    }
    if (rows_left < 1)
        return;
    out += (size_t)row_above * width + x;
    elevation += (size_t)row_above * width + x;

    float z[ROWS + 2][COLUMNS + 2];
#pragma unroll
    for (int r = 0; r < ROWS + 2; ++r) {
        union { Heights all; float z[COLUMNS]; } own = {*(__global const Heights *)elevation};
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c)
            z[r][c + 1] = own.z[c];
        // Holes beyond the sides make the first and last columns nodata.
        z[r][0] = x > 0 ? elevation[-1] : NAN;
        z[r][COLUMNS + 1] = x + COLUMNS < width ? elevation[COLUMNS] : NAN;
        elevation += r <= rows_left ? width : 0;  // A short strip reads its last row again.
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        union { Shades all; uchar level[COLUMNS]; } shades;
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
            const float *upper = z[r] + c, *middle = z[r + 1] + c, *lower = z[r + 2] + c;
            // Subtracting before summing keeps the digits on a high plateau.
            float gx = (upper[2] - upper[0]) + 2 * (middle[2] - middle[0]) + (lower[2] - lower[0]);
            float gy = (lower[0] - upper[0]) + 2 * (lower[1] - upper[1]) + (lower[2] - upper[2]);
            gx = gx * scale_x + 0 * middle[1];  // The centre has no weight, but a hole must show.
            gy = gy * scale_y;
            float light = (up - gx * east + gy * north) * rsqrt(1 + gx * gx + gy * gy);
            shades.level[c] = isnan(light) ? nodata : (int)(1.5f + 254 * fmax(light, 0.0f));
        }
        out += width;
        if (r < rows_left)
            *(__global Shades *)out = shades.all;
    }
}
