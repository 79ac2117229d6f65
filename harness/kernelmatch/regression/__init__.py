"""Decides whether new code is slower than old, by timing both (`gate`) or from runs (`compare`).

In the gate, the old code is called the base and the new code the head.
"""
