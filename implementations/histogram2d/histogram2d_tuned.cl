// Work-group (band, slice) counts one band of hues over one slice of the image in local memory,
// then adds its bins to `out`, which must be cleared first. histogram2d_bands.py sizes the launch.
#ifndef BAND_BITS
#define BAND_BITS 3  // Eight bands need 23 KB, and OpenCL promises 32.
#endif
#ifndef THREADS
#define THREADS 256
#endif

#define HUES 180
#define ROWS (((HUES - 1) >> BAND_BITS) + 1)
#define BINS (ROWS * 256)
#define SPARE_BINS 32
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

// Zero if all 16 bytes are the same.
uint variation(uint4 v)
{
    v ^= (v.x & 0xff) * EACH_BYTE;
    return v.x | v.y | v.z | v.w;
}

// A kernel and not a fill command, which a driver may hand to another engine and then wait for.
__kernel void histogram2d_clear(__global uint4 *out)
{
    out[get_global_id(0)] = 0;
}

__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void histogram2d_tuned(__global uint *restrict out, __global const uchar *restrict hue,
                       __global const uchar *restrict saturation, ulong n)
{
    __local uint bins[BINS + SPARE_BINS];
    // The casts promise the alignment that buffers have; vload16 would load single bytes.
    __global const uint4 *hues = (__global const uint4 *)hue;
    __global const uint4 *saturations = (__global const uint4 *)saturation;
    const uint item = get_local_id(0), band = get_group_id(0);
    const uint slice = get_group_id(1), slices = get_num_groups(1);

    // A slice is contiguous: it then holds fewer colours, and only used bins have to be merged.
    const ulong vectors = n / 16, share = vectors / slices + 1;
    const ulong end = min(vectors, (slice + 1) * share);
    ulong v = slice * share + item;

    // Loads are issued one step ahead, to arrive while bins are being cleared or counted.
    uint4 next_h = 0, next_s = 0;
    if (v < end)
        next_h = hues[v], next_s = saturations[v];
    for (uint i = item; i < BINS; i += THREADS)
        bins[i] = 0;
    if (band == 0 && slice == 0) {
        for (ulong i = 16 * vectors + item; i < n; i += THREADS) {
            uint bin = hue[i] * 256 + saturation[i];
            if (bin < HUES * 256)
                atomic_inc(&out[bin]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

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
    barrier(CLK_LOCAL_MEM_FENCE);

    // Each slice starts at a row of its own, so that groups do not queue for the same addresses.
    const uint start = slice * ROWS / slices * 256;
    for (uint i = start + item; i < start + BINS; i += THREADS) {
        uint bin = i < BINS ? i : i - BINS;
        uint out_row = ((bin / 256) << BAND_BITS) | band;
        uint count = bins[bin];
        if (count != 0 && out_row < HUES)
            atomic_add(&out[out_row * 256 + bin % 256], count);
    }
}
