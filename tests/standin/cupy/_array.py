"""Device arrays. NumPy does their arithmetic, in the order of the current stream."""

import functools
import operator
from types import SimpleNamespace

import numpy as np

from cupy import _memory, _streams


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __new__(cls, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            return adopt(poison(np.empty(shape, dtype, order or "C")), cls)
        raw = _memory.at(memptr.mem.ptr, memptr.mem.size)
        host = np.ndarray(shape, dtype, raw, memptr.ptr - memptr.mem.ptr, strides, order)
        return _make(cls, host, memptr.mem)

    def __array_finalize__(self, source):
        pass

    shape = property(lambda self: self._host.shape)
    dtype = property(lambda self: self._host.dtype)
    size = property(lambda self: self._host.size)
    ndim = property(lambda self: self._host.ndim)
    nbytes = property(lambda self: self._host.nbytes)
    itemsize = property(lambda self: self._host.itemsize)
    strides = property(lambda self: self._host.strides)
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        c, f = self._host.flags.c_contiguous, self._host.flags.f_contiguous
        return _Flags(c_contiguous=c, f_contiguous=f, forc=c or f, owndata=self.base is None)

    @property
    def data(self):
        return _memory.MemoryPointer(self._mem, self._mem.ptr and self._address - self._mem.ptr)

    @property
    def _address(self):
        return self._host.__array_interface__["data"][0]

    @property
    def device(self):
        from cupy.cuda import Device

        return Device(self._mem.device_id)

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.data.ptr, False),
            "strides": None if self.flags.c_contiguous else self.strides,
            "stream": _streams.get_current_stream().ptr or 1,
            "version": 3,
        }

    def __dlpack_device__(self):
        return 2, self._mem.device_id

    def __dlpack__(self, **options):
        """mpi4py asks for this first, so here an unstaged pointer is caught."""
        raise RuntimeError("a device pointer was about to reach MPI or another host library")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if isinstance(kwargs.get("out"), tuple):
            (kwargs["out"],) = kwargs["out"]
        return call(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        import cupy

        module = cupy if function.__module__ == "numpy" else getattr(cupy, function.__module__[6:])
        return getattr(module, function.__name__)(*args, **kwargs)

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream = stream or _streams.get_current_stream()
        if out is None:
            out = np.empty_like(self._host, order=order, shape=self.shape)
        elif (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("`out` must have the array's shape and dtype")
        stream.submit(functools.partial(np.copyto, out, self._host))
        if blocking:
            stream.synchronize()
        return out

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("only a NumPy array of the same dtype can be set")
        if arr.shape != self.shape or not self.flags.forc:
            raise ValueError("the array must be contiguous, and have the same shape")
        stream = stream or _streams.get_current_stream()
        stream.submit(functools.partial(np.copyto, self._host, arr.copy()))

    def view(self, dtype=None, array_class=None):
        if isinstance(dtype, type) and issubclass(dtype, ndarray):
            dtype, array_class = None, dtype
        host = self._host.view() if dtype is None else self._host.view(dtype)
        return _make(array_class or type(self), host, self._mem, self)

    def fill(self, value):
        self[...] = value

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if all(p is None or p is ... or isinstance(p, int | np.integer | slice) for p in parts):
            whole = parts if any(p is ... for p in parts) else (*parts, ...)
            return _make(type(self), self._host[whole], self._mem, self)
        return call_after_waiting(lambda host: host[_unwrap(index, [], True)], self)

    def __setitem__(self, index, value):
        index, value = _unwrap(index, [], True), _unwrap(value, [])
        if isinstance(value, list | tuple):
            raise ValueError("non-scalar host values cannot be assigned to a device array")
        run(functools.partial(self._host.__setitem__, index, value))

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __reduce__(self):
        return array, (self.get(order="A"),)

    def __repr__(self):
        return repr(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __copy__(self):
        return self.copy()


class _Flags(SimpleNamespace):
    def __getitem__(self, name):
        return getattr(self, name.lower())


def _make(cls, host, memory, source=None):
    made = object.__new__(cls)
    made._host, made._mem, made.base = host, memory, source
    made.__array_finalize__(source)
    return made


def adopt(host, cls=ndarray):
    """A device array that owns the new NumPy array `host`."""
    _streams.this_thread.has_context = True
    host = host if host.flags.forc and host.flags.writeable else host.copy()
    return _make(cls, host, _memory.Memory(host))


def poison(host):
    """Memory that nothing has written yet holds NaN, or -1."""
    if host.flags.forc and host.dtype != bool:
        host.reshape(-1, order="A").view(np.uint8)[:] = 0xFF
    return host


def _unwrap(value, found, allow_host=False):
    if isinstance(value, ndarray):
        found.append(value)
        return value._host
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: host and device do not mix")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, found, allow_host) for item in value)
    if type(value) is dict:
        return {key: _unwrap(item, found, allow_host) for key, item in value.items()}
    return value


def _quietly(function, args, kwargs):
    with np.errstate(all="ignore"):
        return function(*args, **kwargs)


def run(work):
    if _streams.may_run_at_once():
        _quietly(work, (), {})
    else:
        _streams.get_current_stream().submit(functools.partial(_quietly, work, (), {}))


def enqueue(function, *arguments):
    """Queue `function(*arguments)` on the current stream, as a library's kernel would be.

    Device arrays among the arguments arrive as NumPy views of their memory, to read and write.
    """
    work = functools.partial(_quietly, function, _unwrap(arguments, []), {})
    _streams.get_current_stream().submit(work)


def call(function, /, *args, **kwargs):
    """A NumPy function of device arrays, which writes to `out` or to new arrays."""
    found = []
    work = functools.partial(_quietly, function, _unwrap(args, found), _unwrap(kwargs, found))
    out = kwargs.get("out")
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        out = args[function.nin]
    if out is not None:
        run(work)
        return out
    at_once = _streams.may_run_at_once()
    fresh = []
    result = _wrap(work(), found, fresh)  # Unless it is at once, this only gives the shapes.
    if fresh and not at_once:
        for host in fresh:
            poison(host)
        run(functools.partial(_fill, fresh, work))
    return result


def _fill(targets, work):
    values = work()
    for target, value in zip(
        targets, values if type(values) in (list, tuple) else [values], strict=True
    ):
        target[...] = value


def _wrap(result, inputs, fresh):
    if type(result) in (list, tuple):
        return type(result)(_wrap(item, inputs, fresh) for item in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    result = np.asarray(result)
    for source in inputs:
        if result is source._host:
            return source
        if result.base is not None and np.may_share_memory(result, source._host):
            return _make(type(source), result, source._mem, source)
    made = adopt(result)
    fresh.append(made._host)
    return made


def call_after_waiting(function, /, *args, **kwargs):
    """For results whose shape depends on the data. CuPy waits for the device there too."""
    _streams.get_current_stream().synchronize()
    found = []
    return _wrap(function(*_unwrap(args, found), **_unwrap(kwargs, found)), found, [])


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _from_interface(obj)
    if isinstance(obj, ndarray):
        plain = obj if type(obj) is ndarray else obj.view(ndarray)
        return call(np.array, plain, dtype, copy=copy or None, order=order or "K", ndmin=ndmin)
    if isinstance(obj, list | tuple) and obj and isinstance(obj[0], ndarray):
        return call(np.array, obj, dtype)
    if _streams.get_current_stream().is_capturing():
        raise RuntimeError("the current stream is capturing, so H2D transfers are disallowed")
    values = np.array(obj, dtype, order=order or "K", ndmin=ndmin)
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    return call(lambda: values.copy(order="K"))


def _from_interface(obj):
    interface = {**obj.__cuda_array_interface__, "version": 3}
    host = np.asarray(SimpleNamespace(__array_interface__=interface))
    device = _memory.device_of(host.ctypes.data) or 0
    memory = SimpleNamespace(ptr=host.ctypes.data, size=host.nbytes, device_id=device, owner=obj)
    return _make(ndarray, host, memory)


def _method(name):
    def method(self, *args, **kwargs):
        return call(lambda host, *a, **k: getattr(host, name)(*a, **k), self, *args, **kwargs)

    return method


def _on_host(function):
    return lambda self, *args: function(self.get(), *args)


def _in_place(function):
    def method(self, other):
        run(functools.partial(function, self._host, _unwrap(other, [])))
        return self

    return method


def _part(name):
    def assign(self, value):
        getattr(self, name)[...] = value

    return property(lambda self: call(operator.attrgetter(name), self), assign)


_METHODS = """all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal
dot flatten max mean min prod ravel repeat reshape round squeeze std sum swapaxes take trace
transpose var __neg__ __pos__ __abs__ __invert__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
for _name in _METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in _OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _method(f"__{_name}__"))
    setattr(ndarray, f"__r{_name}__", _method(f"__r{_name}__"))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"i{_name}")))
for _kind in (bool, int, float, complex):
    setattr(ndarray, f"__{_kind.__name__}__", _on_host(_kind))
for _name in ("item", "tolist", "tobytes"):
    setattr(ndarray, _name, _on_host(getattr(np.ndarray, _name)))
ndarray.real, ndarray.imag = _part("real"), _part("imag")
