// In one launch, each block searches a tile, and the last block to finish writes the answer.
// A key holds a saturation above an inverted position, so the highest key is the first maximum.
// Every pixel is read whatever the picture. The arrays must be 16-byte aligned.
// most_saturated_launch.py defines THREADS, LOADS and TILE.
constexpr unsigned OFFSET_MASK = 0xffff;
constexpr unsigned long long INDEX_MASK = (1ull << 56) - 1;
static_assert(TILE <= OFFSET_MASK + 1, "an offset in a tile must fit below the saturation");

// This must be all zero before the first launch, and each launch leaves it so.
struct Scratch {
    unsigned long long best;
    unsigned blocks_done;
};

// Returns the key of the best of four pixels, with positions in a vector counted down from 15.
__device__ inline unsigned best_of_four(unsigned word, unsigned index_of_word)
{
    // Byte 2 of each key comes from the word, byte 0 from the positions, and the others are zero.
    const unsigned early = 0x0e0f - 0x0404 * index_of_word, late = early - 0x0202;
    return max(max(__byte_perm(word, early, 0x7074), __byte_perm(word, early, 0x7175)),
               max(__byte_perm(word, late, 0x7274), __byte_perm(word, late, 0x7375)));
}

// Asking for only two resident blocks stops the compiler delaying a load to save registers.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
most_saturated_tuned(int *__restrict__ out, Scratch *scratch, const unsigned char *__restrict__ hue,
                     const unsigned char *__restrict__ saturation, size_t n, size_t width)
{
    __shared__ unsigned block_best;
    const size_t first = blockIdx.x * (size_t)TILE;
    const unsigned pixels = min(n - first, (size_t)TILE), vectors = pixels / 16;
    const unsigned char *tile = saturation + first;

    // All loads are issued before any is used. Zeros past the end lose every tie to real pixels.
    uint4 loaded[LOADS] = {};
#pragma unroll
    for (unsigned i = 0; i < LOADS; ++i)
        if (i * THREADS + threadIdx.x < vectors)
            loaded[i] = reinterpret_cast<const uint4 *>(tile)[i * THREADS + threadIdx.x];
    const unsigned leftover = 16 * vectors + threadIdx.x;
    unsigned best = leftover < pixels ? tile[leftover] << 16 | (OFFSET_MASK - leftover) : 0;
    if (threadIdx.x == 0)
        block_best = 0;
    __syncthreads();

#pragma unroll
    for (unsigned i = 0; i < LOADS; ++i) {
        unsigned key = max(max(best_of_four(loaded[i].x, 0), best_of_four(loaded[i].y, 1)),
                           max(best_of_four(loaded[i].z, 2), best_of_four(loaded[i].w, 3)));
        best = max(best, key + OFFSET_MASK - 15 - 16 * (i * THREADS + threadIdx.x));
    }
    atomicMax(&block_best, best);  // The compiler reduces each warp first.
    __syncthreads();
    if (threadIdx.x != 0)
        return;

    size_t i = first + (~block_best & OFFSET_MASK);
    // Without this, the last block would wait for the hue to come from memory.
    asm volatile("prefetch.global.L2 [%0];" ::"l"(hue + i));
    atomicMax(&scratch->best, (unsigned long long)(block_best >> 16) << 56 | (~i & INDEX_MASK));
    __threadfence();  // A block counts as done only once its key has arrived.
    if (atomicInc(&scratch->blocks_done, gridDim.x - 1) != gridDim.x - 1)  // The last wraps to 0.
        return;
    const unsigned long long key = atomicExch(&scratch->best, 0ull);
    i = ~key & INDEX_MASK;
    const size_t row = i / width;
    *reinterpret_cast<int4 *>(out) = make_int4(hue[i], key >> 56, row, i - row * width);
}
