"""The support code of a stand-alone module. `embedding` copies what a module needs as text.

The harness never imports these files, so each may import its library at the top.
"""
