// Block (band, 1 + slice) counts one band of hues over one slice of the image in shared memory,
// then adds its bins to `out`, which the blocks (band, 0) have cleared meanwhile.
// histogram2d_launch.py sizes the launch and defines the macros.
// The arrays must be 16-byte aligned, as fresh allocations are.
typedef unsigned long long BinPair;

constexpr unsigned BANDS = 1 << BAND_BITS, ROWS = (HUES + BANDS - 1) / BANDS;
constexpr unsigned BINS = ROWS * 256, PAIRS = BINS / 2;
constexpr unsigned EACH_BYTE = 0x01010101;

// Turns four hues into rows of this band. Rotating each byte moves its band bits to the top, so
// a hue of another band gets a row that is out of range, like a hue of 180 or more.
__device__ inline unsigned rows_of(unsigned hues, unsigned band)
{
    constexpr unsigned ROW_BITS = (0xff >> BAND_BITS) * EACH_BYTE;
    hues ^= band * EACH_BYTE;
    return (hues >> BAND_BITS & ROW_BITS) | (hues << (8 - BAND_BITS) & ~ROW_BITS);
}

// Returns the bin of the first pixel in the two words.
__device__ inline unsigned bin_of(unsigned hues, unsigned saturations, unsigned band)
{
    return (rows_of(hues, band) & 0xff) * 256 + (saturations & 0xff);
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

// Returns zero if all 16 bytes are the same.
__device__ inline unsigned variation(uint4 v)
{
    unsigned first = (v.x & 0xff) * EACH_BYTE;
    return (v.x ^ first) | (v.y ^ first) | (v.z ^ first) | (v.w ^ first);
}

// Each block adds one to the gate, and the last wraps it to zero for the next launch.
__device__ inline void pass(unsigned *gate)
{
    __threadfence();
    atomicInc(gate, BANDS * gridDim.y - 1);
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram2d_tuned(unsigned *out, unsigned *gate, const unsigned char *__restrict__ hue,
                  const unsigned char *__restrict__ saturation, size_t n, unsigned slice_loads)
{
    const unsigned band = BAND_BITS ? blockIdx.x : 0;
    if (blockIdx.y == 0) {
        for (unsigned i = band * THREADS + threadIdx.x; i < HUES * 64; i += BANDS * THREADS)
            reinterpret_cast<uint4 *>(out)[i] = uint4{};
        __syncthreads();
        if (threadIdx.x == 0)
            pass(gate);
        return;
    }
    extern __shared__ BinPair pairs[];
    unsigned *bins = reinterpret_cast<unsigned *>(pairs);

    // A slice is contiguous: it then holds fewer colours, and only used bins have to be merged.
    const unsigned slice = blockIdx.y - 1;
    const size_t vectors = n / 16, first = min(vectors, slice * (size_t)slice_loads);
    const uint4 *hues = reinterpret_cast<const uint4 *>(hue) + first;
    const uint4 *saturations = reinterpret_cast<const uint4 *>(saturation) + first;
    const unsigned end = min(vectors - first, (size_t)slice_loads);
    unsigned v = threadIdx.x;

    // Loads are issued one step ahead, to arrive while bins are being cleared or counted.
    uint4 next_h = {}, next_s = {};
    if (v < end)
        next_h = hues[v], next_s = saturations[v];
#pragma unroll
    for (unsigned base = 0; base < PAIRS; base += THREADS)
        if (base + threadIdx.x < PAIRS)
            pairs[base + threadIdx.x] = 0;
    __syncthreads();
    const size_t leftover = 16 * vectors + threadIdx.x;
    if (slice == 0 && leftover < n)
        add(bins, bin_of(hue[leftover], saturation[leftover], band), 1);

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
            unsigned bin = bin_of(h.x, s.x, band);
            if (bin != run_bin) {
                add(bins, run_bin, run);
                run_bin = bin, run = 0;
            }
            run += 16;
        }
    }
    add(bins, run_bin, run);

    // The clearing blocks start first and wait for nobody, so the wait ends; mostly at once.
    if (threadIdx.x == THREADS - 1) {
        while (*(volatile unsigned *)gate < BANDS) {}
        pass(gate);
    }
    __syncthreads();

    // One 64-bit addition merges two bins; nothing carries while counts fit their 32 bits.
    const unsigned start = slice * STAGGER % ROWS * 128;
#pragma unroll
    for (unsigned base = 0; base < PAIRS; base += THREADS) {
        unsigned pair = start + base + threadIdx.x;
        pair = min(pair, pair - PAIRS);  // Unsigned, so this wraps around.
        const unsigned out_row = pair / 128 << BAND_BITS | band;
        const BinPair counts = base + threadIdx.x < PAIRS ? pairs[pair] : 0;
        const BinPair *target = reinterpret_cast<BinPair *>(out) + (out_row * 128 + pair % 128);
        // In a kernel with a fence, atomicAdd sends back the old value, which halves its rate.
        if (counts != 0 && out_row < HUES)
            asm volatile("red.global.add.u64 [%0], %1;" ::"l"(target), "l"(counts));
    }
}
