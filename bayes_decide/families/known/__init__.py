"""Class densities that are given, not learned."""
