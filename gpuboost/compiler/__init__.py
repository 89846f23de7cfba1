"""Compiling the marked functions to object code with numba and LLVM. Only a process that compiles imports this."""
