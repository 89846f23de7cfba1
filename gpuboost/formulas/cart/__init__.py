"""The search for splits by impurity."""
