"""Printing a pass along the lines of a grid as CUDA source, around the templates of lines.cuh."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import NamedTuple

import numpy as np

from pintcomm.space.lines.blocks import ThreadBlock
from pintcomm.space.lines.geometry import Geometry, Kind
from sweepers.kernels import cuda_source as cuda
from sweepers.kernels.tracing import Place, Trace

MOST_POINTERS = MOST_NUMBERS = 240
"""A kernel's arguments may fill 4 KiB."""
_MOST_PARTS = 9


class Roles(NamedTuple):
    """Which operands of a trace are lines that arrive, lines that leave, and rows in memory."""

    arriving: list[int]
    leaving: list[int]
    rows: list[int]


class KernelSource(NamedTuple):
    """A kernel that serves up to `parts` sets of pointers in one launch."""

    name: str
    text: str
    pointers: int
    parts: int
    numbers: tuple[float, ...]
    """The formula's constants, which `text` does not hold. There is at least one."""


def module_source(precision: np.dtype, kernels: Iterable[KernelSource]) -> str:
    header = resources.files(__package__).joinpath("lines.cuh").read_text()
    is_single = precision.itemsize == 4
    prelude = [
        # Leaving out cuFFTDx's tables and its other precisions spares most of the time to read it.
        "#define CUFFTDX_USE_SEPARATE_TWIDDLES",
        "#define CUFFTDX_DETAIL_MANUAL_IMPL_FILTER",
        f"#define CUFFTDX_DETAIL_INCLUDE_PRECISION_FP{32 if is_single else 64}",
        cuda.prelude(precision, 512),
        f"typedef {'float2' if is_single else 'double2'} real2;",
        header,
    ]
    return "\n".join([*prelude, *(kernel.text for kernel in kernels)])


def middle_source(geometry: Geometry, block: ThreadBlock, is_forward: bool) -> KernelSource:
    call = f"middle_pass<G, S, {int(is_forward)}>"
    return _kernel("middle", geometry, block, [], call, 2, ())


def formula_source(
    geometry: Geometry, kind: Kind, block: ThreadBlock, trace: Trace, roles: Roles
) -> KernelSource:
    call = f"formula_passes<{kind.title()}<G, S>, S, F>"
    formula, pointers = _formula(trace, roles), len(trace.operands)
    return _kernel(kind, geometry, block, formula, call, pointers, tuple(trace.constants))


def _kernel(
    kind: Kind,
    geometry: Geometry,
    block: ThreadBlock,
    formula: list[str],
    call: str,
    pointers: int,
    numbers: tuple[float, ...],
) -> KernelSource:
    numbers = numbers or (0.0,)
    is_large = geometry.members * math.prod(geometry.shape) >= 2**31
    line, parts = block.line, min(_MOST_PARTS, MOST_POINTERS // pointers)
    sizes = {
        "N": line.length,
        "ROOTS": line.points,
        "KEPT": line.kept,
        "LOW": line.low,
        "T": block.team,
        "LANES": block.lanes,
        "GROUPS": block.groups,
        "PITCH": block.pitch,
        "THREADS": block.threads,
        "HELPERS": block.helpers,
        "VALUES": block.values,
        "LANES_FASTEST": block.lanes_fastest,
        "UNROLL": 1 if len(formula) > 300 else 2,
    }
    bounds = f"__launch_bounds__({block.threads}, {block.resident})"
    text = "\n".join(
        [
            "namespace NAME_parts {",
            f"struct G {{ {_constants(geometry.constants)}",
            f"    using Index = {'long long' if is_large else 'unsigned'}; }};",
            f"struct S {{ {_constants(sizes)}",
            f"    using ToPoints = Radices<{_listed(block.radices)}>;",
            f"    using ToModes = Radices<{_listed(block.radices[::-1])}>; }};",
            *formula,
            "}",
            f'extern "C" __global__ void {bounds} NAME(',
            f"    const __grid_constant__ Pointers<{parts * pointers}> parts,",
            "    const __grid_constant__ Tables tables,",
            f"    const __grid_constant__ Numbers<{len(numbers)}> numbers) {{",
            "    using namespace NAME_parts;",
            f"    {call}(parts.at + blockIdx.y * {pointers}, tables, numbers.at);",
            "}",
        ]
    )
    name = f"{kind}_{hashlib.sha256(f'{geometry.precision}{text}'.encode()).hexdigest()[:16]}"
    return KernelSource(name, text.replace("NAME", name), pointers, parts, numbers)


def _constants(numbers: Mapping[str, int]) -> str:
    return f"static constexpr int {', '.join(f'{k} = {int(n)}' for k, n in numbers.items())};"


def _listed(numbers: Iterable[object]) -> str:
    return ", ".join(map(str, numbers))


def _formula(trace: Trace, roles: Roles) -> list[str]:
    def in_memory(place: Place) -> str:
        kind, slot = cuda.element_type(trace, place.operand), roles.rows.index(place.operand)
        row = f"({kind}*)operands.rows[{slot}]"
        return f"({row} + {cuda.index_in_row(trace, place.operand)})"

    def load(place: Place) -> str:
        if place.operand in roles.arriving:
            return f"in[{roles.arriving.index(place.operand)}]"
        return f"*{in_memory(place)}" if place in trace.stores else f"constant{in_memory(place)}"

    def target(place: Place) -> str:
        if place.operand in roles.leaving:
            return f"out[{roles.leaving.index(place.operand)}]"
        return f"*{in_memory(place)}"

    counts = {"IN": len(roles.arriving), "OUT": len(roles.leaving), "TOTALS": len(trace.totals)}
    sums = cuda.kinds_of_totals(trace)
    hand_over = [
        "static INLINE void hand_over(double (&own)[TOTALS], const Tables& tables) {",
        f"{sums} publish(own, sums, tables.totals, tables.on_host); }}",
    ]
    return [
        f"struct F {{ {_constants(counts)}",
        "template <class I, class V>",
        "static INLINE void apply(Operands operands, I i, const V* in, V* out, double* own) {",
        "[[maybe_unused]] const real zero = 0, one = 1;",
        *(
            f"const real {c} = operands.numbers[{n}];"
            for n, c in enumerate(trace.constants.values())
        ),
        sums,
        *(f"const auto {name} = {load(place)};" for place, name in trace.loads.items()),
        *cuda.arithmetic(trace, loaded=lambda name: name, target=target),
        "}",
        *(hand_over if trace.totals else []),
        "};",
    ]
