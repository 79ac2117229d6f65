// Each thread computes one element of c. Neighbouring threads read neighbouring elements of b.
extern "C" __global__ void gemm(REAL *c, const REAL *a, const REAL *b, REAL alpha, REAL beta,
                                int m, int n, int k)
{
    size_t element = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    size_t row = element / n, column = element % n;
    if (row >= m)
        return;
    REAL sum = 0;
    for (int i = 0; i < k; ++i)
        sum += a[row * k + i] * b[(size_t)i * n + column];
    c[element] = alpha * sum + beta * c[element];
}
