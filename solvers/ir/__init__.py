"""What the compiler's stages share: interfaces of methods, the language of routines, LLVM, and the cache."""
