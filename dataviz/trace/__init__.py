"""The versioned on-disk format, specified in docs/trace-format.md."""
