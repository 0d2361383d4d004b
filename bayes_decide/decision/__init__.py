"""Policies, their rules and their limits: from beliefs to decisions."""
