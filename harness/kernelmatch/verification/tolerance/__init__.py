"""Measures how much rounding error a result may have, for `tolerance="measured"`."""
