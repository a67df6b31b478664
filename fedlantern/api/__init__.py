"""What the commands and the Python API do on one machine."""
