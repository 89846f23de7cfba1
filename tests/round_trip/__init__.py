"""From a seed, draws a table, an estimator and its options, and checks every way in which the model leaves its fit.

`cases.py` draws a case from `columns.py`, `tables.py`, `targets.py`, `options.py` and `scaling.py`. `running.py` fits
it and takes the ways out, which are in `serving.py`, `onnx_export.py`, `xgboost_export.py` and `refits.py`.
`census.py` lists what must have been drawn.
"""
