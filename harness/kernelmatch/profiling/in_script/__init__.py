"""The code that runs inside the user's script's process.

None of it imports NumPy, since a script may set NumPy's variables before its own import.
"""
