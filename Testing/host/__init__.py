"""Runs the unmodified module files without desktop Slicer: real MRML and views, PySide6 widgets."""
