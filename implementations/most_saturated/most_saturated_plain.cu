// Finds the first pixel of the highest saturation, with one global atomic for each pixel.

// A key holds a saturation above an inverted index, so the highest key is the first maximum.
#define INDEX_MASK ((1ull << 56) - 1)

// `best` must be cleared first.
extern "C" __global__ void search(unsigned long long *best, const unsigned char *saturation,
                                  size_t n)
{
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < n)
        atomicMax(best, (unsigned long long)saturation[i] << 56 | (~i & INDEX_MASK));
}

extern "C" __global__ void describe(int *out, const unsigned long long *best,
                                    const unsigned char *hue, size_t width)
{
    size_t i = ~*best & INDEX_MASK;
    out[0] = hue[i];
    out[1] = *best >> 56;
    out[2] = i / width;
    out[3] = i % width;
}
