"""Segmentation methods: each is an energy and a solver."""
