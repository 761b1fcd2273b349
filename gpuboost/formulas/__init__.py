"""Arithmetic written once, in plain Python, for both devices.

Numba compiles these functions for the CPU and `gpuboost.cuda.translate` rewrites them as CUDA. So they keep to scalars,
flat arrays, records, `if`, `for` and `while`; a variable is first assigned in the outermost block that reads it; and
they use only IEEE basic operations, which round alike everywhere. A formula whose first argument is an index is run
over a range by a back end's `for_each`.
"""
