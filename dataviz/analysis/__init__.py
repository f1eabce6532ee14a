"""From a trace to coverage and findings. Work on examples happens in DuckDB, never in a Python loop."""
