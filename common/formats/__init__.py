"""What is stored: each format's files and version, and the migrations from released ones."""
