"""The CUDA back end: kernels in the packaged .cu files, compiled and run by CuPy."""
