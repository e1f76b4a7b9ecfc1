"""From Python methods to native code: numba compiles each method once, and LLVM links a graph of them."""
