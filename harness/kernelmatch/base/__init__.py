"""What every other folder may use: errors, text, units, files and facts about the machine."""
