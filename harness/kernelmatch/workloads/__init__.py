"""Plans what a selection will run, and turns files and datasets into an operation's inputs."""
