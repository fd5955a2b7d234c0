"""What commands print of a run, and the labelled rows that `calibrate` and `learn` work on.

The page that `evalstream report` writes is in ui/report.py.
"""
