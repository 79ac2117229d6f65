// Each thread computes the slope of one cell, from the gradient across its neighbours.
extern "C" __global__ void slope_plain(
    float *out, const float *elevation, int height, int width, float scale_x, float scale_y)
{
    size_t cell = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    size_t y = cell / width, x = cell % width;
    if (y >= height)
        return;
    if (x == 0 || y == 0 || x == width - 1 || y == height - 1) {
        out[cell] = nanf("");
        return;
    }
    const float *upper = elevation + cell - width, *lower = elevation + cell + width;
    float a = upper[-1], b = upper[0], c = upper[1];
    float d = elevation[cell - 1], e = elevation[cell], f = elevation[cell + 1];
    float g = lower[-1], h = lower[0], i = lower[1];
    float gx = scale_x * ((c - a) + 2 * (f - d) + (i - g));
    float gy = scale_y * ((g - a) + 2 * (h - b) + (i - c));
    float degrees = atanf(hypotf(gx, gy)) * 57.29578f;
    out[cell] = isfinite(gx + gy + e) ? degrees : nanf("");
}
