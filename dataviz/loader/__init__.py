"""ExactLoader: every example once, in an order that no layout of ranks, workers or shards changes."""
