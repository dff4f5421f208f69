"""Import of fitted scikit-learn estimators."""
