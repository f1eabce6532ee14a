"""Watch real loaders and write what they do to a trace."""
