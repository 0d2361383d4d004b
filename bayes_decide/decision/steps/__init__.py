"""Decisions over several steps: what to measure next, when to stop, and what to do while the state moves."""
