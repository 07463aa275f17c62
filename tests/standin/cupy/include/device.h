// What CUDA gives every kernel, on the host: for a grid of one thread, or for whole blocks.
#pragma once
#include <math.h>
#include <string.h>

#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct standin_dim3 { unsigned x, y, z; };
#ifdef STANDIN_BLOCKS
#include "blocks.h"
#else
static const standin_dim3 threadIdx{0, 0, 0}, blockIdx{0, 0, 0}, blockDim{1, 1, 1}, gridDim{1, 1, 1};
static const int warpSize = 1;
inline void __syncthreads() {}
inline void __syncwarp(unsigned = 0) {}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned, int = 32) { return value; }
template <class T> T __shfl_xor_sync(unsigned, T value, int, int = 32) { return value; }
#endif

struct float2 { float x, y; };
struct double2 { double x, y; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline double2 make_double2(double x, double y) { return {x, y}; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline void __threadfence() {}
template <class T> T __ldg(const T* address) { return *address; }

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

template <class T, class U> T atomicAdd(T* at, U value) { T old = *at; *at += value; return old; }
inline unsigned atomicInc(unsigned* at, unsigned last) {
    const unsigned old = *at;
    *at = old >= last ? 0 : old + 1;
    return old;
}
inline unsigned long long atomicMax(unsigned long long* at, unsigned long long value) {
    const unsigned long long old = *at;
    *at = max(old, value);
    return old;
}

namespace standin {
template <class To, class From> To bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }

template <class... A, size_t... I>
void launch(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<A*>(arguments[I])...);
}
template <class... A> void launch(void (*kernel)(A...), void** arguments) {
    launch(kernel, arguments, std::index_sequence_for<A...>());
}
template <class... A> int sizes(void (*)(A...), int* out) {
    ((*out++ = sizeof(A)), ...);
    return sizeof...(A);
}
}  // namespace standin

inline long long __double_as_longlong(double x) { return standin::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return standin::bits<double>(x); }
inline int __float_as_int(float x) { return standin::bits<int>(x); }
inline float __int_as_float(int x) { return standin::bits<float>(x); }
