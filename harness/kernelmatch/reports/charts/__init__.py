"""This package draws the charts. Importing any of its modules loads matplotlib."""
