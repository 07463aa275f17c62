from cupy import _streams


def ctxGetCurrent():
    return int(_streams.this_thread.has_context)
