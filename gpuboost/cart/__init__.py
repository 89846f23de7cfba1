"""Trees that lower an impurity, alone and together: CART, forests and AdaBoost."""
