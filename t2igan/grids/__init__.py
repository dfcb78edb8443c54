"""Grids of settings and seeds."""
