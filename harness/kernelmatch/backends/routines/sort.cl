// A stable merge sort of each row, with NaN last as in NumPy. The host defines T and the constants
// in capitals. Without HAS_ORDER, the pointers to positions are null.

bool precedes(T a, T b)
{
#if IS_FLOAT
    return a < b || (isnan(b) && !isnan(a));
#else
    return a < b;
#endif
}

// Sorts each run of RUN elements. A work-item counts those that belong before its own.
__kernel void sort_runs(long size, __global T *keys, __global long *order,
                        __global const T *input, long length)
{
    long i = get_global_id(0);
    if (i >= size) return;
    long position = i % length;
    int own = position % RUN, count = min((long)RUN, length - (position - own)), rank = 0;
    T key = input[i];
    for (int other = 0; other < count; other++) {
        T rival = input[i - own + other];
        rank += other < own ? !precedes(key, rival) : precedes(rival, key);
    }
    keys[i - own + rank] = key;
    if (HAS_ORDER) order[i - own + rank] = position;
}

// Merges neighbouring runs of `width` elements. A work-item writes MERGED elements, and finds by
// bisection how many of those before them come from the left run.
__kernel void merge(long items, __global T *keys, __global long *order,
                    __global const T *old_keys, __global const long *old_order,
                    long length, long width)
{
    long item = get_global_id(0), per_row = (length + MERGED - 1) / MERGED;
    if (item >= items) return;
    long row = item / per_row * length, position = item % per_row * MERGED;
    long before = position & (2 * width - 1), start = row + position - before;
    long middle = min(start + width, row + length), stop = min(middle + width, row + length);
    long low = max(0L, before - (stop - middle)), high = min(before, middle - start);
    while (low < high) {
        long guess = (low + high) / 2;
        if (precedes(old_keys[middle + before - 1 - guess], old_keys[start + guess])) high = guess;
        else low = guess + 1;
    }
    long left = start + low, right = middle + before - low;
    for (long i = start + before; i < min(start + before + MERGED, stop); i++) {
        bool is_right = left == middle
            || (right < stop && precedes(old_keys[right], old_keys[left]));
        long source = is_right ? right++ : left++;
        keys[i] = old_keys[source];
        if (HAS_ORDER) order[i] = old_order[source];
    }
}

__kernel void find_ties(long size, __global int *has_ties, __global const T *keys, long length)
{
    long i = get_global_id(0);
    if (i < size && i % length && !precedes(keys[i - 1], keys[i])) atomic_or(has_ties, 1);
}
