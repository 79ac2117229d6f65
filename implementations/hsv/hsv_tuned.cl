// Each work-item reads sixteen pixels as three 16-byte vectors. The second and third planes of
// `out` start at any byte, so results pass through local memory and are shifted into aligned words.
// The casts promise the alignment that buffers have; vload16 would load single bytes.
// The host defines THREADS, the size of a work-group.
#define TILE (16 * THREADS)
#define SECTOR 32

typedef struct {
    int hue[256], saturation[256];
} Factors;

uint3 convert(int r, int g, int b, __local const Factors *factors)
{
    int v = max(r, max(g, b)), d = v - min(r, min(g, b));
    int sixths = v == g ? b - r + 2 * d : r - g + 4 * d;
    sixths = v == r ? g - b : sixths;
    uint h = sixths * factors->hue[d] + 2048, s = d * factors->saturation[v] + 2048;
    // As unsigned, a negative hue is huge, so the minimum adds 180 to it and to no other.
    return (uint3)(min(h, h + (180 << 12)) >> 12, s >> 12, (uint)v);
}

// Converts three words of interleaved channels to one word of each plane.
uint3 convert_four(uint a, uint b, uint c, __local const Factors *factors)
{
    return convert(a & 255, (a >> 8) & 255, (a >> 16) & 255, factors)
         + (convert(a >> 24, b & 255, (b >> 8) & 255, factors) << 8)
         + (convert((b >> 16) & 255, b >> 24, c & 255, factors) << 16)
         + (convert((c >> 8) & 255, (c >> 16) & 255, c >> 24, factors) << 24);
}

// Copies `count` bytes of a tile to out[start] and on: bytes up to the first whole sector, words
// from there, and then the bytes that remain.
void store(__global uchar *out, ulong start, __local const uint *tile, uint count)
{
    const uint t = get_local_id(0);
    const uint head = min(count, (0u - (uint)start) % SECTOR), words = (count - head) / 4;
    __local const uint *from = tile + head / 4 + t;
    __global uint *to = (__global uint *)(out + start + head) + t;
#pragma unroll
    for (uint i = 0; i < TILE / 4; i += THREADS) {
        uint word = upsample(from[i + 1], from[i]) >> (head % 4 * 8);
        if (i + t < words)
            to[i] = word;
    }
#pragma unroll 1
    for (uint edge = t; edge < count - 4 * words; edge += THREADS) {
        uint i = edge < head ? edge : edge + 4 * words;
        out[start + i] = tile[i / 4] >> (i % 4 * 8);
    }
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void hsv_tuned(__global uchar *restrict out, __global const uchar *restrict rgb, ulong n,
               int min_value)
{
    __local Factors factors;
    __local uint4 tiles[3][(TILE + SECTOR) / 16];  // store() reads past TILE.
    const ulong first = get_group_id(0) * (ulong)TILE;
    const uint t = get_local_id(0), pixels = min(n - first, (ulong)TILE), whole = pixels / 16 * 16;

    // Loading comes first, so that the pixels arrive while the tables are being made.
    uint4 a = 0, b = 0, c = 0;
    if (16 * t < whole) {
        __global const uint4 *mine = (__global const uint4 *)(rgb + 3 * first) + 3 * t;
        a = mine[0], b = mine[1], c = mine[2];
    }
    // No quotient is within 4 ULP of a half, and OpenCL's division is within 2.5.
    for (uint i = t; i < 256; i += THREADS) {
        factors.hue[i] = i ? convert_int_rte(30 * 4096.0f / i) : 0;
        factors.saturation[i] = i && (int)i >= min_value ? convert_int_rte(255 * 4096.0f / i) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (16 * t < whole) {
        uint3 p = convert_four(a.x, a.y, a.z, &factors), q = convert_four(a.w, b.x, b.y, &factors);
        uint3 r = convert_four(b.z, b.w, c.x, &factors), s = convert_four(c.y, c.z, c.w, &factors);
        tiles[0][t] = (uint4)(p.x, q.x, r.x, s.x);
        tiles[1][t] = (uint4)(p.y, q.y, r.y, s.y);
        tiles[2][t] = (uint4)(p.z, q.z, r.z, s.z);
    }
#pragma unroll 1
    for (uint leftover = whole + t; leftover < pixels; leftover += THREADS) {
        ulong i = first + leftover;
        uint3 pixel = convert(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2], &factors);
        out[i] = pixel.x, out[n + i] = pixel.y, out[2 * n + i] = pixel.z;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int plane = 0; plane < 3; ++plane)
        store(out, plane * n + first, (__local const uint *)tiles[plane], whole);
}
