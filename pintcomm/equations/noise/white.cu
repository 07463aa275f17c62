// White noise, four points to a thread. `normal_values` in white.py gives the same on a CPU.

typedef unsigned long long word;

// Philox 4x64 with ten rounds: Salmon, Moraes, Dror and Shaw, SC11, 2011.
__device__ void philox(word* bits, word key0, word key1) {
    const word first = 0xD2E7470EE14C6C93ULL, second = 0xCA5A826395121157ULL;
    for (int round = 0; round < 10; ++round) {
        const word a = bits[0], b = bits[2];
        bits[0] = __umul64hi(second, b) ^ bits[1] ^ key0;
        bits[2] = __umul64hi(first, a) ^ bits[3] ^ key1;
        bits[1] = second * b;
        bits[3] = first * a;
        key0 += 0x9E3779B97F4A7C15ULL;
        key1 += 0xBB67AE8584CAA73BULL;
    }
}

__device__ double uniform(word bits) { return ((bits >> 12) + 0.5) * 0x1p-52; }

// `marks` is (3, slices): the digits of each slice's step, and its scale.
extern "C" __global__ void draw_white_noise(
    real* values, const real* marks, const word* seeds,
    long long first, long long points, long long quads, long long members, long long slices
) {
    const long long stride = (long long)gridDim.x * blockDim.x;
    long long task = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    for (; task < quads * members; task += stride) {
        const long long member = task / quads, quad = first / 4 + task % quads;
        const real* mark = marks + member / (members / slices);
        word bits[4] = {(word)quad + 1, 0, 0, 0};  // NumPy counts up before it draws.
        philox(bits, seeds[member], (word)mark[0] * RADIX + (word)mark[slices]);
        #pragma unroll
        for (int n = 0; n < 4; ++n) {
            const long long point = 4 * quad + n - first;
            const double radius = sqrt(-2 * log(uniform(bits[n & 2])));
            const double angle = 6.283185307179586 * uniform(bits[n | 1]);
            const double value = radius * (n % 2 ? sin(angle) : cos(angle));
            if (point >= 0 && point < points) {
                values[member * points + point] = mark[2 * slices] * value;
            }
        }
    }
}
