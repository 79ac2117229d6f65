"""The verdict says whether an operation should go on the GPU, and with which implementation.

`decision.py` picks the winner, `model.py` defines a `Verdict`, and `build.py` assembles one. Most
other modules compute and word the facts on one subject, such as the transfer or the bound. The
terminal, Markdown and HTML only lay those words out.
"""
