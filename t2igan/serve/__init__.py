"""The HTTP server of `t2igan serve`."""
