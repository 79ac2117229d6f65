"""The charts. Importing any module here loads matplotlib."""
