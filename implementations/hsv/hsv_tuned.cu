// Each thread reads sixteen pixels as three 16-byte vectors. The second and third planes of `out`
// start at any byte, so results pass through shared memory and are shifted into aligned words.
// Both arrays must be 32-byte aligned, as fresh allocations are.
// The host defines THREADS, the size of a block.
constexpr unsigned TILE = 16 * THREADS, SECTOR = 32;

struct Factors {
    int hue[256], saturation[256];
};

__device__ inline uint3 convert(int r, int g, int b, const Factors &factors)
{
    int v = max(r, max(g, b)), d = v - min(r, min(g, b));
    int sixths = v == g ? b - r + 2 * d : r - g + 4 * d;
    sixths = v == r ? g - b : sixths;
    unsigned h = sixths * factors.hue[d] + 2048, s = d * factors.saturation[v] + 2048;
    // As unsigned, a negative hue is huge, so the minimum adds 180 to it and to no other.
    return make_uint3(min(h, h + (180 << 12)) >> 12, s >> 12, v);
}

__device__ inline int byte_of(const unsigned *words, int i)
{
    return __byte_perm(words[i / 4], 0, 0x4440 + i % 4);
}

// Copies `count` bytes of a tile to out[start] and on: bytes up to the first whole sector, words
// from there, and then the bytes that remain.
__device__ inline void store(unsigned char *out, size_t start, const unsigned *tile, unsigned count)
{
    const unsigned head = min(count, (0u - (unsigned)start) % SECTOR), words = (count - head) / 4;
    const unsigned *from = tile + head / 4 + threadIdx.x;
    unsigned *to = reinterpret_cast<unsigned *>(out + start + head) + threadIdx.x;
#pragma unroll
    for (unsigned i = 0; i < TILE / 4; i += THREADS) {
        unsigned word = __funnelshift_r(from[i], from[i + 1], head % 4 * 8);
        if (i + threadIdx.x < words)
            to[i] = word;
    }
    if (threadIdx.x < count - 4 * words) {
        unsigned i = threadIdx.x < head ? threadIdx.x : threadIdx.x + 4 * words;
        out[start + i] = tile[i / 4] >> (i % 4 * 8);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
hsv_tuned(unsigned char *__restrict__ out, const unsigned char *__restrict__ rgb, size_t n,
          int min_value)
{
    __shared__ Factors factors;
    __shared__ __align__(16) unsigned tiles[3][(TILE + SECTOR) / 4];  // store() reads past TILE.
    const size_t first = blockIdx.x * (size_t)TILE;
    const unsigned t = threadIdx.x, pixels = min(n - first, (size_t)TILE), whole = pixels / 16 * 16;

    // Loading comes first, so that the pixels arrive while the tables are being made.
    unsigned words[12];
    if (16 * t < whole) {
#pragma unroll
        for (int i = 0; i < 3; ++i) {
            uint4 v = reinterpret_cast<const uint4 *>(rgb + 3 * first)[3 * t + i];
            words[4 * i] = v.x, words[4 * i + 1] = v.y;
            words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
        }
    }
    // No quotient is within 4 ULP of a half, so a fast division rounds to the same whole number.
    for (unsigned i = t; i < 256; i += THREADS) {
        factors.hue[i] = i ? __float2int_rn(__fdividef(30 * 4096, i)) : 0;
        factors.saturation[i] = i && i >= min_value ? __float2int_rn(__fdividef(255 * 4096, i)) : 0;
    }
    __syncthreads();

    if (16 * t < whole) {
        unsigned h[4] = {}, s[4] = {}, v[4] = {};
#pragma unroll
        for (int i = 15; i >= 0; --i) {
            uint3 pixel = convert(byte_of(words, 3 * i), byte_of(words, 3 * i + 1),
                                  byte_of(words, 3 * i + 2), factors);
            h[i / 4] = h[i / 4] * 256 + pixel.x;
            s[i / 4] = s[i / 4] * 256 + pixel.y;
            v[i / 4] = v[i / 4] * 256 + pixel.z;
        }
        reinterpret_cast<uint4 *>(tiles[0])[t] = make_uint4(h[0], h[1], h[2], h[3]);
        reinterpret_cast<uint4 *>(tiles[1])[t] = make_uint4(s[0], s[1], s[2], s[3]);
        reinterpret_cast<uint4 *>(tiles[2])[t] = make_uint4(v[0], v[1], v[2], v[3]);
    }
    if (whole + t < pixels) {
        size_t i = first + whole + t;
        uint3 pixel = convert(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2], factors);
        out[i] = pixel.x, out[n + i] = pixel.y, out[2 * n + i] = pixel.z;
    }
    __syncthreads();

#pragma unroll
    for (int plane = 0; plane < 3; ++plane)
        store(out, plane * n + first, tiles[plane], whole);
}
