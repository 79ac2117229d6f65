"""Finding plug-in files and what they define."""
