"""The default model: several members, weighted on rows that each has not seen."""
