// The harness's own kernels for copying, filling, comparing and widening.

// Copies 16 bytes a work-item. Its speed is the bandwidth ceiling.
__kernel void copy_bytes(__global uint4 *target, __global const uint4 *source)
{
    target[get_global_id(0)] = source[get_global_id(0)];
}

__kernel void fill_bytes(__global uchar *bytes, ulong count, uchar value)
{
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        bytes[i] = value;
}

// Sets the flag's byte if any of the bytes differ.
__kernel void compare_bytes(__global uchar *flag, __global const uchar *first,
                            __global const uchar *second, ulong count)
{
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        if (first[i] != second[i])
            *flag = 1;
}

// Converts 16-bit integers to float32.
// (bits ^ sign_bit) - sign_bit extends the sign, if there is one.
__kernel void widen(__global float *target, __global const ushort *source, ulong count,
                    int sign_bit)
{
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        target[i] = (source[i] ^ sign_bit) - sign_bit;
}
