"""Walking fitted trees, for predictions and SHAP values."""
