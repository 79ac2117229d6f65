"""What a run recorded, its file format, and the figures derived from it."""
