// Transforms along one axis of a grid, with a pointwise formula between two of them.
//
// A block takes some neighbouring lines of the grid, its lanes, for each of several fields. A line
// is shared by T threads. It goes through Stockham's algorithm, whose butterflies are cuFFTDx's.
// Its block transforms would fix which thread holds which value, so a line that does not lie
// along memory would have to cross shared memory twice more.
//
// `source.py` prints the structures that fill these templates in: a grid G, a block S, a formula F.
#include <cufftdx.hpp>

#define INLINE __device__ __forceinline__

extern __shared__ __align__(16) pair tile[];

INLINE pair operator+(pair a, pair b) { return {a.re + b.re, a.im + b.im}; }
INLINE pair operator-(pair a, pair b) { return {a.re - b.re, a.im - b.im}; }
INLINE pair operator*(pair a, pair b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
INLINE pair conjugate(pair a) { return {a.re, -a.im}; }
INLINE pair times_i(pair a) { return {-a.im, a.re}; }

// Through the cache for data that this launch never writes, which lets the compiler move the load.
INLINE real constant(const real* at) { return __ldg(at); }
INLINE pair constant(const pair* at) {
    const real2 value = __ldg((const real2*)at);
    return {value.x, value.y};
}

template <int COUNT> struct Pointers { void* at[COUNT]; };

// A formula's numbers are arguments, so that other parameters need no new compiling.
template <int COUNT> struct Numbers { real at[COUNT]; };

struct Operands {
    void* const* rows;
    const real* numbers;
};

// What all parts of a launch share.
struct Tables {
    const pair* roots;  // exp(-2 pi i k / n), for the axis's n points; then a Chebyshev axis's weights
    const int* places;  // across ranks: the rank and the index there of each row, then of each mode
    long long from_stride, to_stride;  // between two ranks' blocks, in the lines read and written
    double *totals, *on_host;
};

// ---- One line ----

template <int FIRST, int... REST> struct Radices { static constexpr int first = FIRST; };

// A thread's place in its block.
template <class S> struct Seat {
    int lane, j, group;
    bool is_active;

    INLINE Seat() {
        const unsigned id = threadIdx.x % (S::LANES * S::T);
        lane = S::LANES_FASTEST ? id % S::LANES : id / S::T;
        j = S::LANES_FASTEST ? id / S::LANES : id % S::T;
        group = threadIdx.x / (S::LANES * S::T);
    }

    static INLINE pair& held(int field, int lane, int n) {
        return S::LANES_FASTEST ? tile[(field * S::PITCH + n) * S::LANES + lane]
                                : tile[(field * S::LANES + lane) * S::PITCH + n];
    }

    // Waits for the threads that share a line with this one.
    static INLINE void sync() {
        if (32 % (S::T * (S::LANES_FASTEST ? S::LANES : 1)) == 0) __syncwarp();
        else __syncthreads();
    }

    // Calls visit(first slot, number) for each of this thread's butterflies of radix R.
    template <int R, class Visit> INLINE void butterflies(Visit visit) const {
        #pragma unroll
        for (int round = 0; round * S::T < S::N / R; ++round) {
            const unsigned b = j + round * S::T;
            if (is_active && ((round + 1) * S::T <= S::N / R || b < S::N / R)) visit(round * R, b);
        }
    }

    // Calls visit(slot, index) for each value that a first stage of radix R takes, or a last gives.
    template <int R, class Visit> INLINE void values(Visit visit) const {
        butterflies<R>([&](int slot, unsigned b) {
            #pragma unroll
            for (int i = 0; i < R; ++i) visit(slot + i, b + i * (S::N / R));
        });
    }
};

// cuFFTDx's assembly writes results before it has read all its inputs, and does not say so. An input
// that outlives it cannot be given a result's register.
#ifdef __CUDA_ARCH__
INLINE void outlive(double input, double& result) { asm volatile("" : "+d"(result) : "d"(input)); }
INLINE void outlive(float input, float& result) { asm volatile("" : "+f"(result) : "f"(input)); }
#else
INLINE void outlive(real, real&) {}
#endif

template <int R, bool FORWARD> INLINE void butterfly(pair* z) {
    using namespace cufftdx;
    constexpr auto way = FORWARD ? fft_direction::forward : fft_direction::inverse;
    using Fft = decltype(Thread() + Size<R>() + Type<fft_type::c2c>() + Precision<real>() + Direction<way>());
    typename Fft::value_type values[R];
    #pragma unroll
    for (int i = 0; i < R; ++i) values[i].x = z[i].re, values[i].y = z[i].im;
    Fft().execute(values);
    #pragma unroll
    for (int i = 0; i < R; ++i) {
        outlive(z[i].re, values[i].x), outlive(z[i].im, values[i].y);
        z[i] = {values[i].x, values[i].y};
    }
}

// z[i] times roots[i * k]. A product of two roots costs less than a load, and is as good.
template <int R, bool FORWARD> INLINE void twiddle(pair* z, const pair* roots, unsigned k) {
    pair low[4], high;
    #pragma unroll
    for (int i = 1; i < R; ++i) {
        if (i < 4) low[i] = i < 3 ? constant(roots + i * k) : low[1] * low[2];
        else if (i % 4 == 0) high = constant(roots + i * k);
        const pair root = i < 4 ? low[i] : i % 4 ? high * low[i % 4] : high;
        z[i] = z[i] * (FORWARD ? root : conjugate(root));
    }
}

// The stages that are left, after some whose radices multiply to DONE. A gap after every PAD values
// keeps the first stage's stores in different banks of shared memory.
template <class S, bool FORWARD, int DONE, int PAD, int R, int... REST>
INLINE void stages(Radices<R, REST...>, pair* z, const Seat<S>& seat, int field, const pair* roots) {
    seat.template butterflies<R>([&](int slot, unsigned b) {
        if (DONE > 1) twiddle<R, FORWARD>(z + slot, roots, b % DONE * (S::ROOTS / (DONE * R)));
        butterfly<R, FORWARD>(z + slot);
    });
    if constexpr (sizeof...(REST) > 0) {
        constexpr int NEXT = Radices<REST...>::first;
        auto padded = [](unsigned n) { return n + n / PAD; };
        seat.sync();
        seat.template butterflies<R>([&](int slot, unsigned b) {
            const int first = padded(b / DONE * DONE * R + b % DONE);
            #pragma unroll
            for (int i = 0; i < R; ++i) seat.held(field, seat.lane, first + i * padded(DONE)) = z[slot + i];
        });
        seat.sync();
        seat.template butterflies<NEXT>([&](int slot, unsigned b) {
            #pragma unroll
            for (int i = 0; i < NEXT; ++i)
                z[slot + i] = seat.held(field, seat.lane, padded(b) + i * padded(S::N / NEXT));
        });
        stages<S, FORWARD, DONE * R, PAD>(Radices<REST...>(), z, seat, field, roots);
    }
}

// The two ways take the radices in opposite orders, so one ends as the other begins.
template <class S, bool FORWARD> struct Way { using Order = typename S::ToModes; };
template <class S> struct Way<S, false> { using Order = typename S::ToPoints; };
template <class S, bool FORWARD> constexpr int FIRST_RADIX = Way<S, FORWARD>::Order::first;

template <class S, bool FORWARD>
INLINE void transform(pair* z, const Seat<S>& seat, int field, const pair* roots) {
    constexpr int R = FIRST_RADIX<S, FORWARD>;
    stages<S, FORWARD, 1, R % 2 ? S::N + 1 : R>(typename Way<S, FORWARD>::Order(), z, seat, field, roots);
}

// ---- The three kinds of line. Between passes, a field lies in memory as
// [member][chunk of the first axis][last axis][middle axis][place in the chunk]. ----

// Of an axis's N modes, the first LOW and the last KEPT - LOW are stored.
template <class S> struct Kept {
    static INLINE bool holds(unsigned n) { return S::KEPT == S::N || n < S::LOW || n >= S::N - (S::KEPT - S::LOW); }
    static INLINE unsigned stored(unsigned n) { return n < S::LOW ? n : n - (S::N - S::KEPT); }
    static INLINE unsigned whole(unsigned s) { return s < S::LOW ? s : s + (S::N - S::KEPT); }
};

// Where mode s of the axis that the ranks share out lies, after the exchange or before it.
template <class G, bool IS_SHARED> INLINE long long mode_offset(unsigned s, unsigned step, const Tables& tables, long long stride) {
    if (!IS_SHARED) return s * step;
    const int* place = tables.places + 2 * (G::LENGTH + s);
    return __ldg(place) * stride + __ldg(place + 1) * step;
}

// Which of a rank's points of a Chebyshev axis lies at a place between passes: first the even ones,
// and then the odd ones backwards.
template <class G> INLINE unsigned unshuffled(unsigned place) { return 2 * place < G::ROWS ? 2 * place : 2 * (G::ROWS - place) - 1; }

// Along the first axis. The formula sees the modes, which lie along memory, or across it if they are
// a Chebyshev axis's. Its series is a Fourier one of the points in the order of `unshuffled`.
template <class G, class S> struct Column {
    static constexpr bool ARRIVES_FORWARD = true, FOLDS = G::IS_CHEBYSHEV;
    static constexpr unsigned COUNT = G::MEMBERS * G::COLUMNS, VISITS = S::KEPT;
    const Tables& tables;
    unsigned base;

    INLINE Column(unsigned line, const Tables& tables) : tables(tables) {
        const unsigned member = line / G::COLUMNS, own = line % G::COLUMNS;
        base = ((member * G::CHUNKS * G::OUTER + own / G::OWN_INNER) * G::INNER + own % G::OWN_INNER) * G::CHUNK;
    }
    INLINE long long offset(unsigned n, long long stride) const {
        const unsigned row = G::IS_SPLIT ? __ldg(tables.places + 2 * n + 1) : n;
        const unsigned own = base + row / G::CHUNK * (G::OUTER * G::INNER * G::CHUNK) + row % G::CHUNK;
        return G::IS_SPLIT ? __ldg(tables.places + 2 * n) * stride + own : own;
    }
    INLINE pair fetch(const pair* from, unsigned n) const { return from[offset(n, tables.from_stride)]; }
    INLINE void deliver(pair* to, pair* z, const Seat<S>& seat, int) const {
        seat.template values<FIRST_RADIX<S, true>>([&](int slot, unsigned n) { to[offset(n, tables.to_stride)] = z[slot]; });
    }
    // Between Fourier's modes and Chebyshev's: each is a weighted sum of the other kind's n and -n.
    template <bool FORWARD> INLINE void fold(pair* z, const Seat<S>& seat, int field) const {
        constexpr int R = FIRST_RADIX<S, false>;
        const pair* weights = tables.roots + (FORWARD ? 1 : 3) * S::N;
        seat.sync();
        seat.template values<R>([&](int slot, unsigned n) { seat.held(field, seat.lane, n) = z[slot]; });
        seat.sync();
        seat.template values<R>([&](int slot, unsigned n) {
            const pair mirrored = seat.held(field, seat.lane, n ? S::N - n : 0);
            z[slot] = constant(weights + n) * z[slot] + constant(weights + S::N + n) * mirrored;
        });
    }
    static INLINE bool holds(unsigned n) { return Kept<S>::holds(n); }
    static INLINE unsigned visited(unsigned count) { return Kept<S>::whole(count); }
    template <class F> static INLINE void visit(Operands operands, unsigned line, unsigned n, const pair* in, pair* out, double* own) {
        using Index = typename G::Index;
        const Index across = ((Index)(line / G::COLUMNS) * S::KEPT + n) * G::COLUMNS + line % G::COLUMNS;
        F::apply(operands, G::IS_CHEBYSHEV ? across : (Index)line * S::KEPT + Kept<S>::stored(n), in, out, own);
    }
};

// Along the last axis. The formula sees the points. A real line goes as a complex one of half its length.
template <class G, class S> struct Row {
    static constexpr bool ARRIVES_FORWARD = false, FOLDS = false, IS_SHARED = G::IS_SPLIT && G::AXES == 2;
    static constexpr unsigned STEP = G::MIDDLE * G::CHUNK, COUNT = G::MEMBERS * G::CHUNKS * STEP, VISITS = S::N;
    const Tables& tables;
    unsigned base;

    INLINE Row(unsigned line, const Tables& tables) : tables(tables), base(line / STEP * G::OUTER * STEP + line % STEP) {}
    INLINE long long offset(unsigned s, long long stride) const { return base + mode_offset<G, IS_SHARED>(s, STEP, tables, stride); }
    INLINE pair mode(const pair* from, unsigned s, bool is_kept) const {
        return is_kept ? from[offset(s, tables.from_stride)] : pair{0, 0};
    }
    INLINE pair fetch(const pair* from, unsigned n) const {
        if (G::IS_COMPLEX) return mode(from, Kept<S>::stored(n), Kept<S>::holds(n));
        pair a = mode(from, n, n < S::KEPT), b = conjugate(mode(from, S::N - n, S::N - n < S::KEPT));
        if (n == 0) a.im = b.im = 0;
        return a + b + times_i(conjugate(constant(tables.roots + n)) * (a - b));
    }
    INLINE void deliver(pair* to, pair* z, const Seat<S>& seat, int field) const {
        constexpr int R = FIRST_RADIX<S, false>;
        if constexpr (G::IS_COMPLEX) {
            seat.template values<R>([&](int slot, unsigned n) {
                if (Kept<S>::holds(n)) to[offset(Kept<S>::stored(n), tables.to_stride)] = z[slot];
            });
        } else {
            seat.sync();
            seat.template values<R>([&](int slot, unsigned n) { if (S::N - n < S::KEPT) seat.held(field, seat.lane, n) = z[slot]; });
            seat.sync();
            seat.template values<R>([&](int slot, unsigned n) {
                if (n >= S::KEPT) return;
                const pair a = z[slot], b = conjugate(n ? seat.held(field, seat.lane, S::N - n) : a);
                const pair twice = a + b - times_i(constant(tables.roots + n) * (a - b));
                to[offset(n, tables.to_stride)] = {twice.re / 2, twice.im / 2};
                if (n == 0 && S::KEPT > S::N) to[offset(S::N, tables.to_stride)] = {a.re - a.im, 0};
            });
        }
    }
    static INLINE bool holds(unsigned) { return true; }
    static INLINE unsigned visited(unsigned count) { return count; }
    template <class F> static INLINE void visit(Operands operands, unsigned line, unsigned n, const pair* in, pair* out, double* own) {
        const unsigned member = line / (G::CHUNKS * STEP), place = line / STEP % G::CHUNKS * G::CHUNK + line % G::CHUNK;
        if (G::ROWS < G::CHUNKS * G::CHUNK && place >= G::ROWS) return;  // the last chunk is filled up
        const unsigned row = G::IS_CHEBYSHEV ? unshuffled<G>(place) : place;
        const auto i = ((typename G::Index)(member * G::ROWS + row) * G::MIDDLE + line / G::CHUNK % G::MIDDLE) * S::N + n;
        if constexpr (G::IS_COMPLEX) F::apply(operands, i, in, out, own);
        else {
            real before[2][F::IN + 1], after[2][F::OUT + 1];
            #pragma unroll
            for (int field = 0; field < F::IN; ++field) before[0][field] = in[field].re, before[1][field] = in[field].im;
            F::apply(operands, 2 * i, before[0], after[0], own);
            F::apply(operands, 2 * i + 1, before[1], after[1], own);
            #pragma unroll
            for (int field = 0; field < F::OUT; ++field) out[field] = {after[0][field], after[1][field]};
        }
    }
};

// ---- Kernels. `part` holds the lines that arrive, then those that leave, then the formula's rows. ----

// Along the middle axis of three, where there is no formula.
template <class G, class S, bool FORWARD>
INLINE void middle_pass(void* const* part, const Tables& tables, const real*) {
    Seat<S> seat;
    const unsigned line = blockIdx.x * S::LANES + seat.lane, outer = line / G::CHUNK, place = line % G::CHUNK;
    seat.is_active = seat.group == 0 && outer < G::MEMBERS * G::CHUNKS * G::OUTER;
    pair* points = (pair*)part[!FORWARD] + (outer * S::N * G::CHUNK + place);
    pair* modes = (pair*)part[FORWARD] + (outer * G::INNER * G::CHUNK + place);
    auto mode = [&](unsigned n) -> pair& {
        return modes[mode_offset<G, G::IS_SPLIT>(Kept<S>::stored(n), G::CHUNK, tables, FORWARD ? tables.to_stride : tables.from_stride)];
    };
    pair z[S::VALUES];
    seat.template values<FIRST_RADIX<S, FORWARD>>([&](int slot, unsigned n) {
        z[slot] = FORWARD ? points[n * G::CHUNK] : Kept<S>::holds(n) ? mode(n) : pair{0, 0};
    });
    transform<S, FORWARD>(z, seat, 0, tables.roots);
    seat.sync();  // the line is written where it was read
    seat.template values<FIRST_RADIX<S, !FORWARD>>([&](int slot, unsigned n) {
        if (!FORWARD) points[n * G::CHUNK] = z[slot];
        else if (Kept<S>::holds(n)) mode(n) = z[slot];
    });
}

// Finishes the transforms that arrive, applies the formula, and begins those that leave.
template <class L, class S, class F>
INLINE void formula_pass(unsigned block, void* const* part, const Tables& tables, const real* numbers, double* own) {
    constexpr bool FORWARD = L::ARRIVES_FORWARD;
    constexpr int OUTER_RADIX = FIRST_RADIX<S, FORWARD>, INNER_RADIX = FIRST_RADIX<S, !FORWARD>;
    const Operands operands{part + F::IN + F::OUT, numbers};
    Seat<S> seat;
    const unsigned first = block * S::LANES;
    const bool has_line = seat.group < S::GROUPS && (L::COUNT % S::LANES == 0 || first + seat.lane < L::COUNT);
    const L line(first + seat.lane, tables);
    pair z[S::VALUES];
    auto arrive = [&](int field) {
        seat.template values<OUTER_RADIX>([&](int slot, unsigned n) { z[slot] = line.fetch((const pair*)part[field], n); });
        transform<S, FORWARD>(z, seat, field, tables.roots);
        if constexpr (L::FOLDS) line.template fold<true>(z, seat, field);
        seat.sync();
    };
    auto leave = [&](int field) {
        if constexpr (L::FOLDS) line.template fold<false>(z, seat, field);
        transform<S, !FORWARD>(z, seat, field, tables.roots);
        line.deliver((pair*)part[F::IN + (seat.is_active ? field : 0)], z, seat, field);
    };
    if constexpr (F::IN <= 1 && F::OUT <= 1 && !S::HELPERS) {  // one field stays in the registers
        seat.is_active = has_line;
        if constexpr (F::IN > 0) arrive(0);
        seat.template values<INNER_RADIX>([&](int slot, unsigned n) {
            const pair in = F::IN ? z[slot] : pair{0, 0};
            z[slot] = {0, 0};
            if (L::holds(n)) L::template visit<F>(operands, first + seat.lane, n, &in, z + slot, own);
        });
        if constexpr (F::OUT > 0) leave(0);
    } else {
        #pragma unroll 1
        for (int field = seat.group; field - seat.group < F::IN; field += S::GROUPS) {
            seat.is_active = has_line && field < F::IN;
            arrive(field);
            seat.template values<INNER_RADIX>([&](int slot, unsigned n) { if (L::holds(n)) seat.held(field, seat.lane, n) = z[slot]; });
        }
        __syncthreads();
        #pragma unroll S::UNROLL
        for (unsigned count = threadIdx.x; count < S::LANES * L::VISITS; count += S::THREADS) {
            const unsigned lane = S::LANES_FASTEST ? count % S::LANES : count / L::VISITS;
            const unsigned n = L::visited(S::LANES_FASTEST ? count / S::LANES : count % L::VISITS);
            if (L::COUNT % S::LANES && first + lane >= L::COUNT) continue;
            pair in[F::IN + 1], out[F::OUT + 1] = {};
            #pragma unroll
            for (int field = 0; field < F::IN; ++field) in[field] = seat.held(field, lane, n);
            L::template visit<F>(operands, first + lane, n, in, out, own);
            #pragma unroll
            for (int field = 0; field < F::OUT; ++field) seat.held(field, lane, n) = out[field];
        }
        __syncthreads();
        #pragma unroll 1
        for (int field = seat.group; field - seat.group < F::OUT; field += S::GROUPS) {
            seat.is_active = has_line && field < F::OUT;
            seat.template values<INNER_RADIX>([&](int slot, unsigned n) {
                z[slot] = L::holds(n) ? seat.held(field, seat.lane, n) : pair{0, 0};
            });
            leave(field);
        }
    }
}

// With totals, a few blocks share all the lines, so that few have to join their totals.
template <class L, class S, class F>
INLINE void formula_passes(void* const* part, const Tables& tables, const real* numbers) {
    if constexpr (F::TOTALS == 0) formula_pass<L, S, F>(blockIdx.x, part, tables, numbers, nullptr);
    else {
        double own[F::TOTALS] = {};
        for (unsigned block = blockIdx.x; block * S::LANES < L::COUNT; block += gridDim.x) {
            formula_pass<L, S, F>(block, part, tables, numbers, own);
            __syncthreads();
        }
        F::hand_over(own, tables);
    }
}
