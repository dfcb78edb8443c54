"""Running things at scale."""
