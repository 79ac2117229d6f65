// Work-group (band, CLEARS + slice) counts one band of hues over one slice of the image in local
// memory, then adds its bins to `out`. With CLEARS, the groups (band, 0) clear that meanwhile;
// without, histogram2d_clear goes first.
// histogram2d_launch.py sizes the launch and defines the macros.
#define BANDS (1 << BAND_BITS)
#define ROWS ((HUES + BANDS - 1) / BANDS)
#define BINS (ROWS * 256)
#define EACH_BYTE 0x01010101u
#define ROW_BITS ((0xff >> BAND_BITS) * EACH_BYTE)

// Turns 16 hues into rows of this band. Rotating each byte moves its band bits to the top, so
// a hue of another band gets a row that is out of range, like a hue of 180 or more.
uint4 rows_of(uint4 hues, uint band)
{
    hues ^= band * EACH_BYTE;
    return ((hues >> BAND_BITS) & ROW_BITS) | ((hues << (8 - BAND_BITS)) & ~ROW_BITS);
}

// What is out of range goes to spare bins that nobody reads; a branch doubles the instructions.
void add(__local uint *bins, uint bin, uint count)
{
    atomic_add(&bins[min(bin, BINS + (uint)get_local_id(0) % SPARE_BINS)], count);
}

void count_four(__local uint *bins, uint rows, uint saturations)
{
    // Interleaving the bytes makes 256 * row + saturation in each half of a word.
    uint even = ((rows << 8) & 0xff00ff00) | (saturations & 0x00ff00ff);
    uint odd = (rows & 0xff00ff00) | ((saturations >> 8) & 0x00ff00ff);
    add(bins, even & 0xffff, 1);
    add(bins, even >> 16, 1);
    add(bins, odd & 0xffff, 1);
    add(bins, odd >> 16, 1);
}

// Returns zero if all 16 bytes are the same.
uint variation(uint4 v)
{
    v ^= (v.x & 0xff) * EACH_BYTE;
    return v.x | v.y | v.z | v.w;
}

// This is a kernel because a driver may hand a fill command to another engine and wait for it.
__kernel void histogram2d_clear(__global uint4 *out)
{
    out[get_global_id(0)] = 0;
}

#if CLEARS  // This is set only on NVIDIA, which starts groups in order.
// Each group adds one to the gate, and the last wraps it to zero for the next launch.
void pass(volatile __global uint *gate)
{
    const uint last = BANDS * get_num_groups(1) - 1;
    asm volatile("membar.gl; red.global.inc.u32 [%0], %1;" ::"l"(gate), "r"(last) : "memory");
}

// In a kernel with a fence, atomic_add sends back the old value, which halves its rate.
void merge(__global uint *bin, uint count)
{
    asm volatile("red.global.add.u32 [%0], %1;" ::"l"(bin), "r"(count));
}
#else
#define merge atomic_add
#endif

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void histogram2d_tuned(__global uint *out, volatile __global uint *gate,
                       __global const uchar *restrict hue,
                       __global const uchar *restrict saturation, ulong n, uint slice_loads)
{
    __local uint bins[BINS + SPARE_BINS];
    const uint item = get_local_id(0), band = get_group_id(0);
#if CLEARS
    if (get_group_id(1) == 0) {
        for (uint i = band * THREADS + item; i < HUES * 64; i += BANDS * THREADS)
            ((__global uint4 *)out)[i] = 0;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (item == 0)
            pass(gate);
        return;
    }
#endif

    // A slice is contiguous: it then holds fewer colours, and only used bins have to be merged.
    // The casts promise the alignment that buffers have; vload16 would load single bytes.
    const uint slice = get_group_id(1) - CLEARS;
    const ulong vectors = n / 16, first = min(vectors, slice * (ulong)slice_loads);
    __global const uint4 *hues = (__global const uint4 *)hue + first;
    __global const uint4 *saturations = (__global const uint4 *)saturation + first;
    const uint end = min(vectors - first, (ulong)slice_loads);
    uint v = item;

    // Loads are issued one step ahead, to arrive while bins are being cleared or counted.
    uint4 next_h = 0, next_s = 0;
    if (v < end)
        next_h = hues[v], next_s = saturations[v];
    for (uint i = item; i < BINS; i += THREADS)
        bins[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice == 0) {
        for (ulong i = 16 * vectors + item; i < n; i += THREADS)
            add(bins, (rows_of((uint4)hue[i], band).x & 0xff) * 256 + saturation[i], 1);
    }

    // Work-items that add to one bin take turns, so flat areas are counted in a register instead.
    uint run_bin = UINT_MAX, run = 0;
    while (v < end) {
        const uint4 rows = rows_of(next_h, band), s = next_s;
        v += THREADS;
        if (v < end)
            next_h = hues[v], next_s = saturations[v];
        if (variation(rows) | variation(s)) {
            count_four(bins, rows.x, s.x);
            count_four(bins, rows.y, s.y);
            count_four(bins, rows.z, s.z);
            count_four(bins, rows.w, s.w);
        } else {
            uint bin = (rows.x & 0xff) * 256 + (s.x & 0xff);
            if (bin != run_bin) {
                add(bins, run_bin, run);
                run_bin = bin, run = 0;
            }
            run += 16;
        }
    }
    add(bins, run_bin, run);
#if CLEARS
    // The clearing groups start first and wait for nobody, so the wait ends; mostly at once.
    if (item == THREADS - 1) {
        while (*gate < BANDS) {}
        pass(gate);
    }
#endif
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    const uint start = slice * STAGGER % ROWS * 256;
    for (uint i = item; i < BINS; i += THREADS) {
        const uint bin = min(start + i, start + i - BINS);  // Unsigned, so this wraps around.
        const uint out_row = ((bin / 256) << BAND_BITS) | band, count = bins[bin];
        if (count != 0 && out_row < HUES)
            merge(&out[out_row * 256 + bin % 256], count);
    }
}
