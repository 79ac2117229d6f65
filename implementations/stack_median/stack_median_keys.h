// These helpers let the median kernels select among integer keys in place of floats.

// An integer key sorts in the same order as the float that it stands for, with NaN last.
DEVICE unsigned key_of(float value)
{
    unsigned bits = as_uint(value);
    return isnan(value) ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float value_of(unsigned key)
{
    return as_float(key >> 31 ? key & 0x7fffffffu : ~key);
}
