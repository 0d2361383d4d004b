"""Estimators, which join families to decisions and hold no mathematics."""
