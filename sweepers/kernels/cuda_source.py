"""Printing a trace as a CUDA kernel."""

from collections.abc import Callable

import numpy as np

from sweepers.kernels.tracing import Place, Statement, Trace

BLOCK = 256

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide_one": "reciprocal({})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "select": "{} ? {} : {}",
    "max": "fmax({}, {})",
}

_PRELUDE = """
struct alignas(2 * sizeof(real)) pair { real re, im; };

// A division branches for its rare cases, and the loads that follow then wait for it. This is as
// good to the last place, but takes numbers below the normal range for zero.
__device__ double reciprocal(double x) {
#ifdef __CUDA_ARCH__
    double rough;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
    const double miss = fma(-x, rough, 1.0), better = fma(rough, fma(miss, miss, miss), rough);
    return fabs(miss) < 1 ? fma(better, fma(-x, better, 1.0), better) : rough;
#else
    return 1 / x;
#endif
}

template <class T> __device__ real reciprocal(T x) { return 1 / (real)x; }

__device__ double join(double a, double b, bool sum) { return sum ? a + b : fmax(a, b); }

__device__ unsigned long long bits(double value) { return __double_as_longlong(value); }

// Joins every thread's totals. The last block to finish hands them to the host and clears them,
// which spares the stream a fill and a copy. The count of finished blocks lies after the totals.
template <int count>
__device__ void publish(double (&own)[count], const bool (&sums)[count], double* totals,
                        double* on_host) {
    __shared__ double by_warp[count][BLOCK / 32];
    __shared__ bool is_sum[count], is_last;
    #pragma unroll
    for (int slot = 0; slot < count; ++slot) {
        for (int gap = warpSize / 2; gap > 0; gap /= 2)
            own[slot] = join(own[slot], __shfl_down_sync(0xffffffff, own[slot], gap), sums[slot]);
        if (threadIdx.x % warpSize == 0) by_warp[slot][threadIdx.x / warpSize] = own[slot];
        if (threadIdx.x == 0) is_sum[slot] = sums[slot];
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < count; slot += blockDim.x) {
        double value = 0;
        for (int warp = 0; warp < blockDim.x / warpSize; ++warp)
            value = join(value, by_warp[slot][warp], is_sum[slot]);
        if (is_sum[slot]) atomicAdd(totals + slot, value);
        // Non-negative doubles are ordered as their bits are.
        else atomicMax((unsigned long long*)totals + slot, bits(value));
        __threadfence();
    }
    __syncthreads();
    const unsigned last = gridDim.x * gridDim.y - 1;
    if (threadIdx.x == 0) is_last = atomicInc((unsigned*)(totals + count), last) == last;
    __syncthreads();
    for (int slot = threadIdx.x; is_last && slot < count; slot += blockDim.x) {
        on_host[slot] = ((volatile double*)totals)[slot];
        totals[slot] = 0;
    }
}
"""


def prelude(precision: np.dtype, threads: int) -> str:
    """The types and functions that every kernel needs, for blocks of at most so many threads."""
    real = "float" if precision.itemsize == 4 else "double"
    return f"typedef {real} real;\nconst int BLOCK = {threads};\n{_PRELUDE}"


def cuda_source(trace: Trace, points_per_thread: int, members: int = 1) -> str:
    """`formula(points, batch, totals, on_host, *arrays, *their rows)`, for any launch shape.

    Several `members` have their own totals, and lie along the third axis of the launch.
    """
    numbers, count = range(len(trace.operands)), len(trace.totals)
    parameters = [
        "long long points, int batch, double* totals, double* on_host",
        *(f"{element_type(trace, number)}* a{number}" for number in numbers),
        *(f"long long rows{number}" for number in numbers),
    ]
    each_member, start, stop = [], "", "points"
    hand_over = "publish(own, sums, totals, on_host);"
    if members > 1:
        each_member = [
            f"for (long long m = blockIdx.z; m < {members}; m += gridDim.z) {{",
            f"const long long start = m * (points / {members}), stop = start + points / {members};",
        ]
        start, stop = "start + ", "stop"
        hand_over = f"publish(own, sums, totals + m * {count + 1}, on_host + m * {count}); }}"
    lines = [
        prelude(trace.real_dtype, BLOCK),
        f'extern "C" __global__ void __launch_bounds__(BLOCK) formula({", ".join(parameters)}) {{',
        "const real zero = 0, one = 1;",
        *(f"const real {name} = {number!r};" for number, name in trace.constants.items()),
        *each_member,
        f"double own[{count}] = {{}}; {kinds_of_totals(trace)}" if count else "",
        f"const long long tile = (long long)blockDim.x * {points_per_thread};",
        "for (int b = blockIdx.y; b < batch; b += gridDim.y)",
        f"for (long long first = {start}blockIdx.x * tile + threadIdx.x; first < {stop};",
        "     first += gridDim.x * tile) {",
        *_tile(trace, points_per_thread, stop),
        "}",
        hand_over if count else "",
        "}",
    ]
    return "\n".join(lines)


def _tile(trace: Trace, points: int, stop: str) -> list[str]:
    """A thread loads for all its points before it stores, which keeps more bytes in flight."""
    each_point = [
        "#pragma unroll",
        f"for (int p = 0; p < {points}; ++p) {{",
        "const long long i = first + p * blockDim.x;",
        f"if (i >= {stop}) continue;",
    ]

    def element(place: Place) -> str:
        operand = trace.operands[place.operand]
        length = operand.repeat[1] if operand.repeat else "points" if operand.is_whole else 1
        if operand.padding:
            run, _, gap, _ = operand.padding
            length = f"(points / {run} * {run + gap})"
        row = f"({place.block} * rows{place.operand} + {place.row}) * {length}"
        return f"a{place.operand}[{row} + {index_in_row(trace, place.operand)}]"

    loads = trace.loads.items()
    return [
        *(f"{element_type(trace, place.operand)} {name}[{points}];" for place, name in loads),
        *each_point,
        *(f"{name}[p] = {element(place)};" for place, name in loads),
        "}",
        *each_point,
        *arithmetic(trace, loaded=lambda name: f"{name}[p]", target=element),
        "}",
    ]


def element_type(trace: Trace, operand: int) -> str:
    return "pair" if trace.operands[operand].is_complex else "real"


def index_in_row(trace: Trace, number: int) -> str:
    """Where an operand keeps its value for the point `i`."""
    operand = trace.operands[number]
    point = "(unsigned)i" if trace.points < 2**32 else "i"  # which divides much faster
    if operand.padding:
        run, low, gap, is_gap = operand.padding
        line, own = f"{point} / {run} * {run + gap}LL", f"{point} % {run}"
        within = f"{low} + {own} % {gap}" if is_gap else f"{own} + ({own} >= {low}) * {gap}"
        return f"({line} + {within})"
    if not operand.repeat:
        return "i" if operand.is_whole else "0"
    return f"{point} / {operand.repeat[0]} % {operand.repeat[1]}"


def kinds_of_totals(trace: Trace) -> str:
    sums = ", ".join(str(total.kind == "sum").lower() for total in trace.totals)
    return f"const bool sums[] = {{{sums}}};" if sums else ""


def arithmetic(
    trace: Trace, loaded: Callable[[str], str], target: Callable[[Place], str]
) -> list[str]:
    """All that follows the loads at one point. Totals are joined into `own`."""
    totals = (total.value.re for total in trace.totals)
    return [
        *(
            f"const real {name}r = {loaded(name)}.re, {name}i = {loaded(name)}.im;"
            if trace.operands[place.operand].is_complex
            else f"const real {name}r = {loaded(name)};"
            for place, name in trace.loads.items()
        ),
        *(f"const auto {line.name} = {_expression(line)};" for line in trace.statements),
        *(
            f"{target(place)} = pair{{(real){value.re}, (real){value.im}}};"
            if trace.operands[place.operand].is_complex
            else f"{target(place)} = {value.re};"
            for place, value in trace.stores.items()
        ),
        *(f"own[{n}] = join(own[{n}], {value}, sums[{n}]);" for n, value in enumerate(totals)),
    ]


def _expression(statement: Statement) -> str:
    if template := _TEMPLATES.get(statement.operation):
        return template.format(*statement.arguments)
    return f"{statement.operation}({', '.join(statement.arguments)})"
