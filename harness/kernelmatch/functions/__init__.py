"""Making a plain function and its example arguments into an ordinary plug-in."""
