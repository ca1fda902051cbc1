"""Single-threaded Numba kernels. They do not validate arguments or check bounds.

Docstrings give each array's shape in parentheses after its name. An "output" is allocated by the
caller and written by the kernel; an "in/out" argument is both read and modified. `nnz` is the
number of stored entries of a sparse matrix.
"""
