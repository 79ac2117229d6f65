// Each work-item converts one RGB pixel to hue, saturation and value.
__kernel void hsv_plain(__global uchar *out, __global const uchar *rgb, ulong n, int min_value)
{
    size_t i = get_global_id(0);
    if (i >= n)
        return;
    int r = rgb[3 * i], g = rgb[3 * i + 1], b = rgb[3 * i + 2];
    int v = max(r, max(g, b)), d = v - min(r, min(g, b));
    int sixths = v == r ? g - b : v == g ? b - r + 2 * d : r - g + 4 * d;
    int h = d ? (sixths * convert_int_rte(30 * 4096.0f / d) + 2048) >> 12 : 0;
    int s = d ? (d * convert_int_rte(255 * 4096.0f / v) + 2048) >> 12 : 0;
    out[i] = h < 0 ? h + 180 : h;
    out[n + i] = v < min_value ? 0 : s;
    out[2 * n + i] = v;
}
