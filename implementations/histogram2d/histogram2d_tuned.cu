// Block (band, slice) counts one band of hues over one slice of the image in shared memory, then
// adds its bins to `out`, which must be cleared first. histogram2d_bands.py sizes the launch.
// The arrays must be 16-byte aligned, as fresh allocations are.
#ifndef BAND_BITS
#define BAND_BITS 2  // Four bands need 45 KB, which every card has.
#endif
#ifndef THREADS
#define THREADS 1024
#endif

typedef unsigned long long BinPair;

constexpr unsigned HUES = 180;
constexpr unsigned ROWS = ((HUES - 1) >> BAND_BITS) + 1;
constexpr unsigned BINS = ROWS * 256, PAIRS = BINS / 2;
constexpr unsigned SPARE_BINS = 32;
constexpr unsigned EACH_BYTE = 0x01010101;

// Turns four hues into rows of this band. Rotating each byte moves its band bits to the top, so
// a hue of another band gets a row that is out of range, like a hue of 180 or more.
__device__ inline unsigned rows_of(unsigned hues, unsigned band)
{
    constexpr unsigned ROW_BITS = (0xff >> BAND_BITS) * EACH_BYTE;
    hues ^= band * EACH_BYTE;
    return (hues >> BAND_BITS & ROW_BITS) | (hues << (8 - BAND_BITS) & ~ROW_BITS);
}

// What is out of range goes to spare bins that nobody reads; a branch doubles the instructions.
__device__ inline void add(unsigned *bins, unsigned bin, unsigned count)
{
    atomicAdd(&bins[min(bin, BINS + threadIdx.x % SPARE_BINS)], count);
}

__device__ inline void count_four(unsigned *bins, unsigned rows, unsigned saturations)
{
    // Interleaving the bytes makes 256 * row + saturation in each half of a word.
    unsigned first = __byte_perm(saturations, rows, 0x5140);
    unsigned second = __byte_perm(saturations, rows, 0x7362);
    add(bins, first & 0xffff, 1);
    add(bins, first >> 16, 1);
    add(bins, second & 0xffff, 1);
    add(bins, second >> 16, 1);
}

// Zero if all 16 bytes are the same.
__device__ inline unsigned variation(uint4 v)
{
    unsigned first = (v.x & 0xff) * EACH_BYTE;
    return (v.x ^ first) | (v.y ^ first) | (v.z ^ first) | (v.w ^ first);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram2d_tuned(unsigned *__restrict__ out, const unsigned char *__restrict__ hue,
                  const unsigned char *__restrict__ saturation, size_t n)
{
    extern __shared__ BinPair pairs[];
    unsigned *bins = reinterpret_cast<unsigned *>(pairs);
    const uint4 *hues = reinterpret_cast<const uint4 *>(hue);
    const uint4 *saturations = reinterpret_cast<const uint4 *>(saturation);
    const unsigned band = BAND_BITS ? blockIdx.x : 0, slice = blockIdx.y;

    // A slice is contiguous: it then holds fewer colours, and only used bins have to be merged.
    const size_t vectors = n / 16, share = vectors / gridDim.y + 1;
    const size_t end = min(vectors, (slice + 1) * share);
    size_t v = slice * share + threadIdx.x;

    // Loads are issued one step ahead, to arrive while bins are being cleared or counted.
    uint4 next_h = {}, next_s = {};
    if (v < end)
        next_h = hues[v], next_s = saturations[v];
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < PAIRS; i += THREADS)
        pairs[i] = 0;
    const size_t leftover = 16 * vectors + threadIdx.x;
    if (band == 0 && slice == 0 && leftover < n) {
        unsigned bin = hue[leftover] * 256 + saturation[leftover];
        if (bin < HUES * 256)
            atomicAdd(&out[bin], 1);
    }
    __syncthreads();

    // Threads that add to one bin take turns, so flat areas are counted in a register instead.
    unsigned run_bin = ~0u, run = 0;
    while (v < end) {
        const uint4 h = next_h, s = next_s;
        v += THREADS;
        if (v < end)
            next_h = hues[v], next_s = saturations[v];
        if (variation(h) | variation(s)) {
            count_four(bins, rows_of(h.x, band), s.x);
            count_four(bins, rows_of(h.y, band), s.y);
            count_four(bins, rows_of(h.z, band), s.z);
            count_four(bins, rows_of(h.w, band), s.w);
        } else {
            unsigned bin = (rows_of(h.x, band) & 0xff) * 256 + (s.x & 0xff);
            if (bin != run_bin) {
                add(bins, run_bin, run);
                run_bin = bin, run = 0;
            }
            run += 16;
        }
    }
    add(bins, run_bin, run);
    __syncthreads();

    // One 64-bit addition merges two bins; nothing carries while counts fit their 32 bits.
    // Each slice starts at a row of its own, so that blocks do not queue for the same addresses.
    const unsigned start = slice * ROWS / gridDim.y * 128;
#pragma unroll 1
    for (unsigned i = start + threadIdx.x; i < start + PAIRS; i += THREADS) {
        unsigned pair = i < PAIRS ? i : i - PAIRS;
        unsigned out_row = pair / 128 << BAND_BITS | band;
        BinPair counts = pairs[pair];
        if (counts != 0 && out_row < HUES)
            atomicAdd(reinterpret_cast<BinPair *>(out) + out_row * 128 + pair % 128, counts);
    }
}
