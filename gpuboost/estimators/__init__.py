"""The scikit-learn classes. They check arguments and set attributes, and leave the training to lower packages."""
