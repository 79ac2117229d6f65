// Each thread does a strip of one column, and loads all its rows before it stores any: that
// keeps enough bytes in flight to fill the memory bus. Unlike float4 loads it needs no alignment,
// so it serves every width. The cells to the left and right are its neighbours' and come from the
// cache. The pointers are not `restrict`, or the compiler would move loads down among the stores.
// slope_launch.py defines ROWS, the length of a strip, and the coefficients ATAN_0 to ATAN_6.

// Returns degrees(atan(sqrt(squared))) within 0.0001, in far fewer instructions than the library
// functions take. The result is NaN unless `squared` is finite.
__device__ float degrees_from_squared_tangent(float squared)
{
    float cotangent = rsqrtf(fmaxf(squared, 1e-30f)), tangent = squared * cotangent;
    float t = tangent > 1 ? cotangent : tangent, u = t * t;
    // This is a minimax fit to degrees(atan(t)) on [0, 1].
    float angle = t * (ATAN_0 + u * (ATAN_1 + u * (ATAN_2 + u * (ATAN_3
                + u * (ATAN_4 + u * (ATAN_5 + u * ATAN_6))))));
    return tangent > 1 ? 90 - angle : angle;
}

extern "C" __global__ void slope_tuned(
    float *out, const float *elevation, int height, int width, float scale_x, float scale_y)
{
    const float nodata = __int_as_float(0x7fc00000);
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int row_above = (blockIdx.z * gridDim.y + blockIdx.y) * ROWS;
    int rows_left = height - 2 - row_above;
    if (x >= width)
        return;
    if (row_above == 0) {
        out[x] = nodata;
        out[(size_t)(height - 1) * width + x] = nodata;
    }
    if (rows_left < 1)
        return;
    out += (size_t)row_above * width + x;
    elevation += (size_t)row_above * width + x;
    if (x == 0 || x == width - 1) {
        for (int r = 0; r < min(rows_left, ROWS); ++r) {
            out += width;
            *out = nodata;
        }
        return;
    }

    float z[ROWS + 2][3];
#pragma unroll
    for (int r = 0; r < ROWS + 2; ++r) {
        z[r][0] = elevation[-1];
        z[r][1] = elevation[0];
        z[r][2] = elevation[1];
        elevation += r <= rows_left ? width : 0;  // A short strip reads its last row again.
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        if (r >= rows_left)
            return;
        const float *upper = z[r], *middle = z[r + 1], *lower = z[r + 2];
        // Subtracting before summing keeps the digits on a high plateau.
        float gx = (upper[2] - upper[0]) + 2 * (middle[2] - middle[0]) + (lower[2] - lower[0]);
        float gy = (lower[0] - upper[0]) + 2 * (lower[1] - upper[1]) + (lower[2] - upper[2]);
        gx = gx * scale_x + 0 * middle[1];  // The centre has no weight, but a hole there must show.
        gy = gy * scale_y;
        out += width;
        *out = degrees_from_squared_tangent(gx * gx + gy * gy);
    }
}
