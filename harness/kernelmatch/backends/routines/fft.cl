// The steps of a Fourier transform along one axis. T is the type of a complex number's parts.
// An array has `length` elements along that axis, and neighbours there are `stride` apart.

// Crops the axis or pads it with zeros. Either array may be real. If `is_mirrored`, the source has
// only the first half of a real signal's spectrum.
__kernel void resize(long size, __global T *out, __global const T *a, long length, long stride,
    long old_length, long is_source_real, long is_target_real, long is_mirrored)
{
    long i = get_global_id(0);
    if (i >= size) {
        return;
    }
    long position = i / stride % length;
    bool is_conjugate = is_mirrored && 2 * position > length;
    long from = is_conjugate ? length - position : position;
    long offset = (i / stride / length * old_length + from) * stride + i % stride;
    T real = 0, imaginary = 0;
    if (from < old_length) {
        real = a[is_source_real ? offset : 2 * offset];
        bool is_own_mirror = is_mirrored && (from == 0 || 2 * from == length);
        imaginary = is_source_real || is_own_mirror ? 0 : a[2 * offset + 1];
    }
    out[is_target_real ? i : 2 * i] = real;
    if (!is_target_real) {
        out[2 * i + 1] = is_conjugate ? -imaginary : imaginary;
    }
}

// One pass of Stockham's algorithm, which makes transforms of `done * radix` points from those of
// `done` points. `roots` has the `length` roots of unity, turning in the transform's direction.
__kernel void combine(long size, __global T *out, __global const T *a, long length, long stride,
    long done, long radix, __global const T *roots)
{
    long i = get_global_id(0);
    if (i >= size) {
        return;
    }
    long position = i / stride % length, span = done * radix, frequency = position % span;
    long offset = i + (position / span * done + frequency % done - position) * stride;
    long gap = length / radix * stride, turn = frequency * (length / span), root = 0;
    T real = 0, imaginary = 0;
    // A large radix is summed in blocks, or float32 would lose digits that NumPy keeps.
    for (long first = 0; first < radix; first += 16) {
        T block_real = 0, block_imaginary = 0;
        for (long term = first; term < min(first + 16, radix); ++term) {
            T x = a[2 * offset], y = a[2 * offset + 1];
            T cosine = roots[2 * root], sine = roots[2 * root + 1];
            block_real += x * cosine - y * sine;
            block_imaginary += x * sine + y * cosine;
            offset += gap;
            root += root + turn < length ? turn : turn - length;
        }
        real += block_real;
        imaginary += block_imaginary;
    }
    out[2 * i] = real;
    out[2 * i + 1] = imaginary;
}
