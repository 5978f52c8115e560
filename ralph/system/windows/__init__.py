"""Windows. The twins in `posix/` say what each function is for."""
