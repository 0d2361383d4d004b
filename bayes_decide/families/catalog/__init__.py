"""Every family by name, and the two that can be built from any of the others."""
