"""What every other folder may use: errors, text, units, files and facts about the machine."""

__version__ = "0.1.0"
