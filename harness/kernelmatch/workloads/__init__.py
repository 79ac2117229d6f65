"""Planning a selection, and binding files and datasets to an operation's inputs."""
