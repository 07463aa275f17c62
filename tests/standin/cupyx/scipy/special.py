import functools

import scipy.special
from cupy._array import call

erf = functools.partial(call, scipy.special.erf)
