"""Runs and studies as data: HDF5 files, measured files, plots, diagrams and reports."""
