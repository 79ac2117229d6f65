// Each work-item computes one element of c. Neighbouring ones read neighbouring elements of b.
__kernel void gemm(__global REAL *c, __global const REAL *a, __global const REAL *b, REAL alpha,
                   REAL beta, int m, int n, int k)
{
    size_t element = get_global_id(0);
    size_t row = element / n, column = element % n;
    if (row >= m)
        return;
    REAL sum = 0;
    for (int i = 0; i < k; ++i)
        sum += a[row * k + i] * b[(size_t)i * n + column];
    c[element] = alpha * sum + beta * c[element];
}
