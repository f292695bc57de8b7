"""The study file as typed objects."""
