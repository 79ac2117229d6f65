// Each thread converts one RGB pixel to hue, saturation and value.
extern "C" __global__ void hsv_plain(unsigned char *out, const unsigned char *rgb, size_t n,
                                     int min_value)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= n)
        return;
    int r = rgb[3 * i], g = rgb[3 * i + 1], b = rgb[3 * i + 2];
    int v = max(r, max(g, b)), d = v - min(r, min(g, b));
    int sixths = v == r ? g - b : v == g ? b - r + 2 * d : r - g + 4 * d;
    int h = d ? (sixths * __float2int_rn(30 * 4096.0f / d) + 2048) >> 12 : 0;
    int s = d ? (d * __float2int_rn(255 * 4096.0f / v) + 2048) >> 12 : 0;
    out[i] = h < 0 ? h + 180 : h;
    out[n + i] = v < min_value ? 0 : s;
    out[2 * n + i] = v;
}
