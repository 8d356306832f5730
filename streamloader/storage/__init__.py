"""URL to bytes. Private to streamloader; knows nothing of samples."""
