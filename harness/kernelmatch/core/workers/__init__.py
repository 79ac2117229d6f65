"""Worker processes: per-step time limits, named crashes, and nothing left behind."""
