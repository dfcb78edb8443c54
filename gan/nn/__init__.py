"""Layers and frozen networks that several models use."""
