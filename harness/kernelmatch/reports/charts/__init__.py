"""Draws the charts. Importing any of its modules loads matplotlib."""
