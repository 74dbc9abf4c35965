"""What the package needs of the operating system: files, the cache, threads, child processes and the processor."""
