"""Whether new code is slower than old: measured now (`gate`) or read from runs (`compare`)."""
