"""The scikit-learn estimators. They take arguments and document them, and leave the work to the layers below."""
