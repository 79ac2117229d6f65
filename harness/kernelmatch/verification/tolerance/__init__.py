"""Measuring how much rounding error a result may have."""
