"""Printing a trace as a CUDA kernel."""

from sweepers.kernels.tracing import Place, Statement, Trace

_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide_one": "one / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "select": "{} ? {} : {}",
    "max": "fmax({}, {})",
}

_PRELUDE = """
struct alignas(2 * sizeof(real)) pair { real re, im; };

__device__ double join(double a, double b, bool sum) { return sum ? a + b : fmax(a, b); }

__device__ double over_warp(double value, bool sum) {
    for (int gap = warpSize / 2; gap > 0; gap /= 2)
        value = join(value, __shfl_down_sync(0xffffffff, value, gap), sum);
    return value;
}

// One atomic operation per block: one per warp would queue on the address.
__device__ void contribute(double* total, double* shared, double value, bool sum) {
    value = over_warp(value, sum);
    if (threadIdx.x % warpSize == 0) shared[threadIdx.x / warpSize] = value;
    __syncthreads();
    if (threadIdx.x >= warpSize) return;
    value = over_warp(threadIdx.x < blockDim.x / warpSize ? shared[threadIdx.x] : 0.0, sum);
    if (threadIdx.x != 0) return;
    if (sum) atomicAdd(total, value);
    // Non-negative doubles are ordered as their bits are.
    else atomicMax((unsigned long long*)total, (unsigned long long)__double_as_longlong(value));
}

// The last block to finish hands the totals to the host and clears them, which spares the stream
// a fill and a copy. The count of finished blocks lies after the totals.
__device__ void publish(volatile double* totals, int count, double* on_host) {
    if (threadIdx.x != 0) return;
    __threadfence();
    const unsigned last = gridDim.x * gridDim.y - 1;
    if (atomicInc((unsigned*)(totals + count), last) != last) return;
    for (int slot = 0; slot < count; ++slot) {
        on_host[slot] = totals[slot];
        totals[slot] = 0;
    }
}
"""


def cuda_source(trace: Trace, points_per_thread: int) -> str:
    """`formula(points, batch, totals, on_host, *arrays, *their rows)`, for any launch shape.

    A thread loads for all its points before it stores, which keeps more bytes in flight.
    """
    numbers = range(len(trace.operands))
    parameters = [
        "long long points, int batch, double* totals, double* on_host",
        *(f"{_element_type(trace, number)}* a{number}" for number in numbers),
        *(f"long long rows{number}" for number in numbers),
    ]
    totals = [(slot, str(total.kind == "sum").lower()) for slot, total in enumerate(trace.totals)]
    each_point = [
        "#pragma unroll",
        f"for (int p = 0; p < {points_per_thread}; ++p) {{",
        "const long long i = first + p * blockDim.x;",
        "if (i >= points) continue;",
    ]
    lines = [
        f"typedef {'float' if trace.real_dtype.itemsize == 4 else 'double'} real;",
        _PRELUDE,
        f'extern "C" __global__ void __launch_bounds__(256) formula({", ".join(parameters)}) {{',
        "const real zero = 0, one = 1;",
        *(f"const real {name} = {number!r};" for number, name in trace.constants.items()),
        *(f"double total{slot} = 0;" for slot, _ in totals),
        f"const long long tile = (long long)blockDim.x * {points_per_thread};",
        "for (int b = blockIdx.y; b < batch; b += gridDim.y)",
        "for (long long first = blockIdx.x * tile + threadIdx.x; first < points;",
        "     first += gridDim.x * tile) {",
        *(
            f"{_element_type(trace, place.operand)} {name}[{points_per_thread}];"
            for place, name in trace.loads.items()
        ),
        *each_point,
        *(f"{name}[p] = {_element(trace, place)};" for place, name in trace.loads.items()),
        "}",
        *each_point,
        *_parts(trace),
        *(f"const auto {line.name} = {_expression(line)};" for line in trace.statements),
        *_stores(trace),
        *(
            f"total{n} = join(total{n}, {trace.totals[n].value.re}, {is_sum});"
            for n, is_sum in totals
        ),
        "}",
        "}",
        *([f"__shared__ double shared[{len(totals)}][32];"] if totals else []),
        *(f"contribute(totals + {n}, shared[{n}], total{n}, {is_sum});" for n, is_sum in totals),
        *([f"publish(totals, {len(totals)}, on_host);"] if totals else []),
        "}",
    ]
    return "\n".join(lines)


def _element_type(trace: Trace, operand: int) -> str:
    return "pair" if trace.operands[operand].is_complex else "real"


def _element(trace: Trace, place: Place) -> str:
    row = f"{place.block} * rows{place.operand} + {place.row}"
    index = row if trace.operands[place.operand].is_uniform else f"({row}) * points + i"
    return f"a{place.operand}[{index}]"


def _parts(trace: Trace) -> list[str]:
    return [
        f"const real {name}r = {name}[p].re, {name}i = {name}[p].im;"
        if trace.operands[place.operand].is_complex
        else f"const real {name}r = {name}[p];"
        for place, name in trace.loads.items()
    ]


def _stores(trace: Trace) -> list[str]:
    return [
        f"{_element(trace, place)} = pair{{(real){value.re}, (real){value.im}}};"
        if trace.operands[place.operand].is_complex
        else f"{_element(trace, place)} = {value.re};"
        for place, value in trace.stores.items()
    ]


def _expression(statement: Statement) -> str:
    if template := _TEMPLATES.get(statement.operation):
        return template.format(*statement.arguments)
    return f"{statement.operation}({', '.join(statement.arguments)})"
