"""Users' files: recognising, reading and writing them."""
