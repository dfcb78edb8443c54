"""`t2igan demo`."""
