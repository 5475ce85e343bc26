"""Choosing which θ to look at. A search may use the data in any way, as it never alters a test."""
