// Each work-item shades one cell, from the gradient across its neighbours.
__kernel void hillshade_plain(
    __global uchar *out, __global const float *elevation, int height, int width,
    float scale_x, float scale_y, float east, float north, float up)
{
    size_t cell = get_global_id(0);
    size_t y = cell / width, x = cell % width;
    if (y >= height)
        return;
    if (x == 0 || y == 0 || x == width - 1 || y == height - 1) {
        out[cell] = 0;
        return;
    }
    __global const float *upper = elevation + cell - width, *lower = elevation + cell + width;
    float a = upper[-1], b = upper[0], c = upper[1];
    float d = elevation[cell - 1], e = elevation[cell], f = elevation[cell + 1];
    float g = lower[-1], h = lower[0], i = lower[1];
    float gx = scale_x * ((c - a) + 2 * (f - d) + (i - g));
    float gy = scale_y * ((g - a) + 2 * (h - b) + (i - c));
    float light = (up - gx * east + gy * north) / sqrt(1 + gx * gx + gy * gy);
    out[cell] = isfinite(gx + gy + e) ? (uchar)round(1 + 254 * fmax(light, 0.0f)) : 0;
}
