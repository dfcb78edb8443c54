"""Scores snapshots and folders of images, in this process or on a pool."""
