"""Accuracy and speed on real scans, beside peers in the same run."""
