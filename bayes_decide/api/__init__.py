"""The estimators, and the calls that take one. They document arguments, and leave the work to the layers below."""
